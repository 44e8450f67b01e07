// Carries bytes between a computer and a server without looking at them.
import { connect, type Socket, type TcpNetConnectOpts } from 'node:net';
import { Reader } from './buffers.js';

/** Once one side has finished, the other may be silent for this long. */
const HALF_OPEN_MS = 5 * 60_000;

export class Relay {
  private readonly reader = new Reader((data) => this.fromServer(data));
  private server?: Socket;
  private heard?: () => void;
  /** Resolves when the server first sends something, or ends. */
  readonly serverSpoke = new Promise<void>((resolve) => (this.heard = resolve));

  constructor(private readonly client: Socket) {}

  connect(to: TcpNetConnectOpts): Socket {
    return connect({ ...to, onread: this.reader.onread, allowHalfOpen: true });
  }

  /** From now on, what the server sends goes to the computer. */
  listenTo(server: Socket): void {
    this.server = server;
    server.on('end', () => this.heard?.()).on('close', () => this.heard?.());
    // The last bytes may still be on their way when the server has gone.
    void Promise.all([server, this.client].map(closed)).then(() => this.reader.close());
  }

  /** And what the computer sends goes to the server, until both have finished. */
  join(server: Socket): void {
    const { client } = this;
    const finishing = (): void => {
      for (const each of [client, server]) each.setTimeout(HALF_OPEN_MS, () => this.idle());
    };
    const ended = (): void => void (client.end(), finishing());
    // What was cut short must not look complete.
    const gone = (): void => void (server.readableEnded ? client.end().resume() : reset(client));
    if (server.destroyed) return gone();
    if (server.readableEnded) ended();
    server.on('end', ended).on('close', gone);
    client.on('end', finishing).pipe(server);
  }

  private idle(): void {
    this.client.destroy();
    this.server?.destroy();
  }

  /** False stops the reading, since the buffer is in use until it has been written. */
  private fromServer(data: Buffer): boolean {
    const { client } = this;
    this.heard?.();
    this.heard = undefined;
    let waiting = false;
    client.write(data, () => waiting && this.server?.resume());
    waiting = client.writableLength > 0;
    return !waiting;
  }
}

const closed = (socket: Socket): Promise<unknown> =>
  socket.closed ? Promise.resolve() : new Promise((resolve) => socket.on('close', resolve));

/** For a server whose client has gone. It gets the rest of what was complete, and can tell what was cut short. */
export function leave(server: Socket): void {
  if (!server.writableEnded) return reset(server);
  server.setTimeout(HALF_OPEN_MS, () => server.destroy()).destroySoon();
}

export function reset(socket: Socket): void {
  // One that has begun to close cannot be reset, nor can one in TLS, which tells of a cut by itself.
  if (socket.destroyed || socket.writableEnded || 'encrypted' in socket) socket.destroy();
  else socket.resetAndDestroy();
}
