import { type WebSocket, WebSocketServer } from 'ws';
import type { Clock } from '../../shared/clock.js';
import { STATUS_EVERY_MS, type ViewerStatus } from '../../shared/viewer-status.js';
import type { Visit } from '../visit.js';
import { Notice } from './notice.js';
import { Page } from './page.js';
import { RfbGate } from './rfb-gate.js';
import { TextEntry } from './text-entry.js';
import { openTunnel, SCREEN_PORT } from './tunnel.js';
import type { Upgrade } from './upgrade.js';

const MAX_UNSENT_BYTES = 1024 * 1024;

/** The viewer page and its two sockets: one says how the computer is, and one carries the picture and the input. */
export class Viewer {
  private readonly sockets = new WebSocketServer({
    noServer: true,
    maxPayload: MAX_UNSENT_BYTES,
    clientTracking: false,
  });
  readonly page = new Page(
    'dist/pages',
    ['index.html', 'main.js', 'viewer.css'],
    "default-src 'self'; img-src data: blob:",
  );

  constructor(private readonly clock: Clock) {}

  async status(visit: Visit, upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    const control = visit.grant.purpose === 'control';
    const socket = await this.accept(upgrade, signal);
    if (!socket) return;
    socket.on('message', () => {
      if (control && visit.status().state === 'hibernated') visit.touch();
    });
    const now = (): Omit<ViewerStatus, 'ticket'> => ({ ...visit.status(), control });
    while (!signal.aborted && socket.bufferedAmount < MAX_UNSENT_BYTES) {
      const told = JSON.stringify(now());
      socket.send(JSON.stringify({ ...now(), ticket: visit.ticket() }));
      const changed = (): boolean => JSON.stringify(now()) !== told;
      await visit.changed.untilAtMost(this.clock, STATUS_EVERY_MS, changed, signal);
    }
    socket.terminate();
  }

  /** The connection stays open, and silent, while the computer hibernates. */
  async picture(visit: Visit, upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    const [{ grant }, { state, screenId }] = [visit, visit.status()];
    if (state !== 'running' || !screenId) {
      throw new Notice(409, 'There is no picture now', 'The computer is asleep, or has no screen.');
    }
    const tunnel = await openTunnel(await visit.watch(), grant.computerId, SCREEN_PORT, signal);
    const socket = await this.accept(upgrade, signal);
    if (!socket) return;
    const control = grant.purpose === 'control';
    const gate = new RfbGate(control);
    const entry = control ? new TextEntry(visit, signal) : undefined;
    socket.on('message', (message: Buffer, isBinary) => {
      try {
        if (!isBinary) {
          if (!entry) return socket.terminate();
          return void entry.enter(message.toString()).then((outcome) => socket.send(outcome));
        }
        const { data, acted } = gate.push(message);
        if (acted) visit.touch();
        if (data.length > 0) tunnel.write(data);
        if (tunnel.writableLength > MAX_UNSENT_BYTES) socket.terminate();
      } catch {
        socket.terminate();
      }
    });
    try {
      for await (const data of tunnel) await new Promise((sent) => socket.send(data as Buffer, sent));
    } catch {
      // The page connects again.
    }
    socket.terminate();
  }

  /** Undefined if the connection closes first, as it does when the request is not a WebSocket handshake. */
  private accept({ request, socket, head }: Upgrade, signal: AbortSignal): Promise<WebSocket | undefined> {
    return new Promise((resolve) => {
      if (signal.aborted) resolve(undefined);
      signal.addEventListener('abort', () => resolve(undefined));
      this.sockets.handleUpgrade(request, socket, head, (accepted) => resolve(accepted.on('error', () => undefined)));
    });
  }
}
