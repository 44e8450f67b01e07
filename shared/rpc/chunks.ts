import { CHUNK_BYTES } from '../limits.js';

const SHARED_BYTES = 16 * CHUNK_BYTES;
const SMALLEST_BYTES = CHUNK_BYTES / 16;

/** Each hop holds a few messages of every stream that is not being read. So the more streams, the smaller their messages. */
export class Chunks {
  private open = 0;

  /** The most that one message should carry at this moment. */
  get bytes(): number {
    const share = 2 ** Math.floor(Math.log2(SHARED_BYTES / Math.max(1, this.open)));
    return Math.min(CHUNK_BYTES, Math.max(SMALLEST_BYTES, share));
  }

  /** Counts a stream, until the returned function is called. */
  begin(): () => void {
    this.open++;
    return () => this.open--;
  }

  /** Counts a stream for as long as it lasts. */
  async *of<T>(messages: AsyncIterable<T>): AsyncGenerator<T> {
    const ended = this.begin();
    try {
      yield* messages;
    } finally {
      ended();
    }
  }

  *split(data: Uint8Array): Generator<Uint8Array> {
    for (let at = 0; at < data.length;) yield data.subarray(at, (at += this.bytes));
  }
}
