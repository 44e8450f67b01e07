// Large reads and writes, in memory that is used again, cost a fraction of small ones. So a few large buffers go round.
import type { OnReadOpts } from 'node:net';

const SMALL_BYTES = 16 * 1024;
const LARGE = { bytes: 512 * 1024, count: 32 };

const free: Buffer[] = [];
let made = 0;

/** A large one while there are any left. Give it back once nothing reads it. */
export function takeBuffer(): Buffer {
  const large = free.pop() ?? (made < LARGE.count ? (made++, Buffer.allocUnsafeSlow(LARGE.bytes)) : undefined);
  return large ?? Buffer.allocUnsafeSlow(SMALL_BYTES);
}

export function giveBack(buffer: Buffer): void {
  if (buffer.length === LARGE.bytes) free.push(buffer);
}

/** Has a socket read into one buffer again and again. That is a small one until a read fills it. */
export class Reader {
  readonly onread: OnReadOpts = { buffer: () => this.buffer, callback: (bytes) => this.read(bytes) };
  private buffer: Buffer = Buffer.allocUnsafeSlow(SMALL_BYTES);

  /** `take` has the bytes only until the next read. False stops the reading, until the socket is resumed. */
  constructor(public take: (data: Buffer) => boolean) {}

  /** Call it once the socket has closed, and nothing uses the last bytes. */
  close(): void {
    giveBack(this.buffer);
    this.buffer = Buffer.allocUnsafeSlow(1);
  }

  private read(bytes: number): boolean {
    const data = this.buffer.subarray(0, bytes);
    if (bytes === SMALL_BYTES && this.buffer.length === SMALL_BYTES) this.buffer = takeBuffer();
    return this.take(data);
  }
}
