import { readSync } from 'node:fs';
import { Socket, type SocketConstructorOpts } from 'node:net';

/** Every pipe reads into this, and its listener copies what it wants to keep. */
const scratch = Buffer.allocUnsafeSlow(64 * 1024);
/** The most that Linux lets a user's pipe hold. */
const PIPE_CAPACITY_BYTES = 1024 * 1024;

/** The reading end of a command's standard output or error. */
export class OutputPipe {
  /** Resolves once no process holds the other end. */
  readonly closed: Promise<void>;
  private readonly socket: Socket;

  /** `onData` returns false to pause the pipe. */
  constructor(
    private readonly fd: number,
    private onData: (data: Buffer) => boolean,
  ) {
    const onread = { buffer: scratch, callback: (count: number): boolean => this.onData(scratch.subarray(0, count)) };
    this.socket = new Socket({ fd, readable: true, writable: false, onread } as SocketConstructorOpts);
    this.socket.on('error', () => undefined);
    this.closed = new Promise((resolve) => this.socket.once('close', () => resolve()));
    this.socket.resume();
  }

  resume(): void {
    this.socket.resume();
  }

  /** Reads what the pipe holds now, paused or not. */
  drain(): void {
    for (let total = 0; !this.socket.destroyed && total < PIPE_CAPACITY_BYTES;) {
      let count: number;
      try {
        count = readSync(this.fd, scratch);
      } catch {
        return; // EAGAIN: it is empty.
      }
      if (count === 0) return void this.socket.destroy();
      total += count;
      this.onData(scratch.subarray(0, count));
    }
  }

  get open(): boolean {
    return !this.socket.destroyed;
  }

  /** A child that outlives the command may write on. Closing the pipe would kill it, and not reading would block it. */
  discardRest(): void {
    this.onData = () => true;
    this.resume();
  }
}
