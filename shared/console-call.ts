import type { Frame } from './console-protocol.js';

export type Part = NonNullable<Frame['part']>;

/** How much of one call's messages may be unread before its sender waits. */
export const CALL_WINDOW_BYTES = 512 * 1024;
/** What a message costs to hold besides its bytes, so that empty ones fill the window too. */
const MESSAGE_BYTES = 64;
const costOf = (message: Uint8Array): number => message.length + MESSAGE_BYTES;

/** Either end of one call on the console's socket. Each call has its own window, so a slow reader stalls no other. */
export class ConsoleCall {
  private readonly inbox: Uint8Array[] = [];
  private readonly waiters: (() => void)[] = [];
  private readonly over = new AbortController();
  private ended = false;
  /** The bytes in each direction that the reader has not acknowledged yet. */
  private sentBytes = 0;
  private receivedBytes = 0;

  constructor(private readonly send: (part: Part) => void) {}

  /** Aborts, with the error, once the call has failed. */
  get signal(): AbortSignal {
    return this.over.signal;
  }

  fail(error: Error): void {
    this.over.abort(error);
    this.wake();
  }

  /** False if the other side has sent more than its window allows. */
  receive(part: Part): boolean {
    if (part.$case === 'message') {
      if (this.receivedBytes >= CALL_WINDOW_BYTES) return false;
      this.receivedBytes += costOf(part.value);
      this.inbox.push(part.value);
    }
    if (part.$case === 'end') this.ended = true;
    if (part.$case === 'readBytes') this.sentBytes -= part.value;
    this.wake();
    return true;
  }

  /** Ends only if the other side said so, and so never for a broken connection. */
  async *read(): AsyncGenerator<Uint8Array> {
    for (let readBytes = 0; ;) {
      await this.until(() => this.inbox.length > 0 || this.ended);
      const message = this.inbox.shift();
      if (!message) return this.ended ? undefined : this.signal.throwIfAborted();
      // Its bytes may be freed once they are passed on.
      readBytes += costOf(message);
      yield message;
      if (readBytes < CALL_WINDOW_BYTES / 4) continue;
      this.receivedBytes -= readBytes;
      this.send({ $case: 'readBytes', value: readBytes });
      readBytes = 0;
    }
  }

  /** Resolves once there is room for another. */
  async write(message: Uint8Array): Promise<void> {
    this.signal.throwIfAborted();
    this.sentBytes += costOf(message);
    this.send({ $case: 'message', value: message });
    await this.until(() => this.sentBytes < CALL_WINDOW_BYTES);
  }

  private async until(condition: () => boolean): Promise<void> {
    while (!condition() && !this.signal.aborted) await new Promise<void>((wake) => this.waiters.push(wake));
  }

  private wake(): void {
    for (const wake of this.waiters.splice(0)) wake();
  }
}
