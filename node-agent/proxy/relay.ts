// Carries bytes between a computer and a server without looking at them.
import type { OnReadOpts, Socket } from 'node:net';
import { MIB } from '../../shared/units.js';

const SMALL_BYTES = 16 * 1024;
/** A connection that fills its buffer gets a large one, while there are any left. Large reads halve the cost of a byte. */
const LARGE = { bytes: MIB, count: 16 };
/** Once one side has finished, the other may be silent for this long. */
const HALF_OPEN_MS = 5 * 60_000;

let largeInUse = 0;

export class Relay {
  /** Give this to the connection to the server. It reads into one buffer again and again. */
  readonly onread: OnReadOpts = { buffer: () => this.buffer, callback: (bytes) => this.fromServer(bytes) };
  private buffer = Buffer.allocUnsafeSlow(SMALL_BYTES);
  private server?: Socket;
  private heard?: () => void;
  /** Resolves when the server first sends something, or ends. */
  readonly serverSpoke = new Promise<void>((resolve) => (this.heard = resolve));

  constructor(private readonly client: Socket) {}

  /** From now on, what the server sends goes to the computer. */
  listenTo(server: Socket): void {
    this.server = server;
    server.on('end', () => this.heard?.()).on('close', () => this.heard?.());
    server.on('close', () => this.buffer.length === LARGE.bytes && largeInUse--);
  }

  /** And what the computer sends goes to the server, until both have finished. */
  join(server: Socket): void {
    const { client } = this;
    const finishing = (): void => {
      for (const each of [client, server]) each.setTimeout(HALF_OPEN_MS, () => this.idle());
    };
    const ended = (): void => void (client.end(), finishing());
    // What was cut short must not look complete.
    const closed = (): void => void (server.readableEnded ? client.end().resume() : reset(client));
    if (server.destroyed) return closed();
    if (server.readableEnded) ended();
    server.on('end', ended).on('close', closed);
    client.on('end', finishing).pipe(server);
  }

  private idle(): void {
    this.client.destroy();
    this.server?.destroy();
  }

  /** False stops the reading, since the buffer is in use until it has been written. */
  private fromServer(bytes: number): boolean {
    const { client, buffer } = this;
    this.heard?.();
    this.heard = undefined;
    let waiting = false;
    client.write(buffer.subarray(0, bytes), () => waiting && this.server?.resume());
    if (bytes === SMALL_BYTES && buffer.length === SMALL_BYTES && largeInUse < LARGE.count) {
      largeInUse++;
      this.buffer = Buffer.allocUnsafeSlow(LARGE.bytes);
    }
    waiting = client.writableLength > 0;
    return !waiting;
  }
}

/** For a server whose client has gone. It gets the rest of what was complete, and can tell what was cut short. */
export function leave(server: Socket): void {
  if (!server.writableEnded) return reset(server);
  server.setTimeout(HALF_OPEN_MS, () => server.destroy()).destroySoon();
}

export function reset(socket: Socket): void {
  // A socket that has begun to close cannot be reset.
  if (socket.destroyed || socket.writableEnded) socket.destroy();
  else socket.resetAndDestroy();
}
