// The serving side of wire.ts. Its calls go to the same handlers as gRPC's, through the same guards.
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { Metadata, type Server } from '@grpc/grpc-js';
import { CasuloError } from '../errors.js';
import type { Call } from './call.js';
import { cancelled, refusalToJson } from './status.js';
import { headerOf, IDLE_MS, Kind, Wire } from './wire.js';

export interface WireServer {
  /** By path. */
  routes: Map<string, (call: Call) => Promise<void>>;
  keepaliveMs?: number | undefined;
}

const UNKNOWN = new CasuloError('UNSUPPORTED', 'The server does not have this method.');
const servers = new WeakMap<Server, WireServer>();

/** What serves on wires all that this gRPC server serves. */
export function wireServerOf(server: Server): WireServer {
  const known = servers.get(server) ?? { routes: new Map() };
  servers.set(server, known);
  return known;
}

export async function serveWire(socket: Socket, { routes, keepaliveMs }: WireServer): Promise<void> {
  const wire = new Wire(socket, socket.remoteAddress ? { patienceMs: keepaliveMs && 2 * keepaliveMs } : undefined);
  socket.on('timeout', () => wire.close('idle'));
  for (;;) {
    socket.setTimeout(socket.remoteAddress ? 1.2 * IDLE_MS : 0);
    let frame = await wire.next();
    // What a caller sent before it heard that its last call was over.
    while (frame && frame.kind !== Kind.CALL) frame = await wire.next();
    const head = frame && readHead(frame.payload);
    if (!head) return wire.close('the peer broke the protocol');
    socket.setTimeout(0);
    wire.setBusy(true);
    await answer(wire, head.metadata, routes.get(head.path) ?? ((call) => call.end(UNKNOWN)));
    wire.setBusy(false);
  }
}

/** Refuses its first call, and keeps nothing that it sends. The second end makes the caller close the connection. */
export function refuseWire(socket: Socket, error: CasuloError, timeoutMs: number): void {
  const refusal = refusalToJson(error);
  socket.write(Buffer.concat([headerOf(Kind.END, refusal.length), refusal, headerOf(Kind.END, 0)]));
  socket.resume().setTimeout(timeoutMs, () => socket.destroy());
}

function readHead(payload: Buffer): { path: string; metadata: Metadata } | undefined {
  try {
    const { path, headers } = JSON.parse(payload.toString()) as { path: string; headers: Record<string, string> };
    const metadata = new Metadata();
    for (const [name, value] of Object.entries(headers)) metadata.set(name, value);
    return { path, metadata };
  } catch {
    return undefined;
  }
}

/** Resolves once the caller has been told the end, or has gone, even if the handler is slow to notice. */
function answer(wire: Wire, metadata: Metadata, route: (call: Call) => unknown): Promise<void> {
  const { socket } = wire;
  return new Promise((resolve) => {
    let [over, reading, onGone] = [false, false, (): void => undefined];
    const end = (refusal?: CasuloError): void => {
      if (over) return;
      over = true;
      void wire.send(Kind.END, refusal && refusalToJson(refusal));
      // A reader that still waits would take the next call's frames. Its caller, which is still sending, closes.
      if (!reading) resolve();
    };
    async function* requests(): AsyncGenerator<Buffer> {
      while (!over) {
        reading = true;
        const frame = await wire.next();
        reading = false;
        if (over) resolve();
        else if (frame?.kind === Kind.END) return;
        else if (frame?.kind === Kind.MESSAGE) yield frame.payload;
        else break;
      }
      throw cancelled();
    }
    wire.onClose = () => {
      if (!over) onGone();
      over = true;
      resolve();
    };
    if (wire.failure) return resolve();
    void route({
      metadata,
      getAuthContext: () =>
        socket instanceof TLSSocket && socket.authorized ? { sslPeerCertificate: socket.getPeerCertificate() } : {},
      requests,
      onGone: (listener) => (onGone = listener),
      async send(messages, signal) {
        for await (const bytes of messages) if (over || !(await wire.send(Kind.MESSAGE, bytes, signal))) return;
      },
      end,
    });
  });
}
