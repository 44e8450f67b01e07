// Passes the body of an answer on to the computer.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import { giveBack, type Reader, takeBuffer } from './buffers.js';
import type { Mask } from './credentials.js';

/** A body with this much left is worth its connection to the server, which cannot be used again. */
const DIRECT_BYTES = 32 * 2 ** 20;
const WRITES_AT_ONCE = 2;

/** Joins the pieces that have arrived together, and waits for nothing. TLS gives 16 KiB at a time, and a write for each would cost more than all the rest. */
export class Body {
  private buffer?: Buffer;
  private filled = 0;
  private passed = 0;
  private readonly writing = new Set<Buffer>();
  private source?: Pick<Readable, 'resume'>;

  /** `over` aborts once the response is finished, or the computer has gone. */
  constructor(
    private readonly response: ServerResponse,
    private readonly mask: Mask | undefined,
    private readonly over: AbortSignal,
  ) {
    over.addEventListener('abort', () => {
      for (const buffer of [...this.writing, ...(this.buffer ? [this.buffer] : [])]) giveBack(buffer);
      this.writing.clear();
      [this.buffer, this.filled] = [undefined, 0];
    });
  }

  readFrom(source: Readable): void {
    this.source = source;
    source.on('data', (data: Buffer) => this.add(data) || source.pause()).on('end', () => this.end());
    // What was cut short must not look complete.
    source.on('error', () => this.response.writableEnded || this.response.destroy());
  }

  /** Node's parser copies each piece into new memory. A large body of a known length goes round it, once it holds none. */
  readDirectly(answer: IncomingMessage, reader: Reader): void {
    const { socket } = answer;
    const length = Number(answer.headers['content-length'] ?? 0);
    if (length < DIRECT_BYTES || answer.complete) return;
    const toParser = reader.take;
    const direct = (data: Buffer): boolean => {
      const goesOn = this.add(data.subarray(0, length - this.passed));
      if (this.passed < length) return goesOn;
      this.end();
      socket.destroy();
      return false;
    };
    reader.take = (data) => {
      if (answer.complete || length - this.passed < DIRECT_BYTES / 2) return (reader.take = toParser)(data);
      if (socket.readableLength + answer.readableLength > 0) return toParser(data);
      this.source = socket;
      return (reader.take = direct)(data);
    };
  }

  /** It copies the data. False asks for no more until the source is resumed. */
  private add(data: Buffer): boolean {
    this.passed += data.length;
    for (let at = 0; at < data.length && !this.over.aborted;) {
      if (!this.buffer) setImmediate(() => this.write());
      this.buffer ??= takeBuffer();
      const copied = data.copy(this.buffer, this.filled, at);
      at += copied;
      if ((this.filled += copied) === this.buffer.length) this.write();
    }
    return this.writing.size < WRITES_AT_ONCE;
  }

  private write(): void {
    const { buffer, filled } = this;
    if (!buffer) return;
    [this.buffer, this.filled] = [undefined, 0];
    this.writing.add(buffer);
    const data = buffer.subarray(0, filled);
    this.response.write(this.mask?.push(data) ?? data, () => {
      if (this.writing.delete(buffer)) giveBack(buffer);
      this.source?.resume();
    });
  }

  private end(): void {
    if (this.response.writableEnded) return;
    this.write();
    this.response.end(this.mask?.end());
  }
}
