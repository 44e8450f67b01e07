import { Socket } from 'node:net';
import { CasuloError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';

/** A command's standard input. */
export class Input {
  private readonly socket: Socket;
  private acceptedBytes = 0;

  constructor(fd: number) {
    this.socket = new Socket({ fd, readable: false, writable: true });
    this.socket.on('error', () => undefined);
  }

  /** Resolves once the pipe has taken the data. With an offset, bytes that came before are not written again. */
  async write(data: Uint8Array, close: boolean, offset = this.acceptedBytes): Promise<void> {
    if (offset > this.acceptedBytes) {
      throw new CasuloError('BAD_OFFSET', `The offset is ${offset}, but only ${this.acceptedBytes} bytes came before.`);
    }
    const fresh = data.subarray(this.acceptedBytes - offset);
    let written: Promise<Error | null | undefined> | undefined;
    if (fresh.length > 0) {
      if (!this.socket.writable) throw inputClosed();
      if (this.socket.writableLength + fresh.length > LIMITS.pendingInputBytes) {
        throw new CasuloError('LIMIT_EXCEEDED', 'The command has not read its earlier input. Wait for those writes.');
      }
      this.acceptedBytes += fresh.length;
      written = new Promise((resolve) => this.socket.write(fresh, resolve));
    }
    if (close) this.socket.destroySoon();
    if (await written) throw inputClosed();
  }

  close(): void {
    this.socket.destroy();
  }
}

export function inputClosed(): CasuloError {
  return new CasuloError(
    'INPUT_CLOSED',
    "The command's input is closed: it has exited, was closed before, or was started without `stdin`.",
  );
}
