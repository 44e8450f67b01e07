import { CHUNK_BYTES } from '../../shared/limits.js';
import { free } from '../../shared/rpc/free.js';

export type StreamName = 'stdout' | 'stderr';

const PAGE_BYTES = CHUNK_BYTES;
const FIRST_PAGE_BYTES = 1024;
/** What one switch between the streams costs to remember. */
const RUN_BYTES = 64;

/** A command's output, both streams in the order that they came, of which the oldest part can be let go. */
export class OutputLog {
  /** The offset of the oldest byte still kept. */
  start = 0;
  /** How many bytes were ever written. */
  end = 0;
  private readonly pages: Buffer[] = [];
  private readonly runs: { from: number; stream: StreamName }[] = [];

  /** Roughly the memory that it holds. */
  get costBytes(): number {
    return this.end - this.start + this.runs.length * RUN_BYTES;
  }

  append(stream: StreamName, data: Buffer): void {
    if (data.length === 0) return;
    if (this.runs.at(-1)?.stream !== stream) this.runs.push({ from: this.end, stream });
    for (let copied = 0; copied < data.length;) {
      const at = this.end % PAGE_BYTES;
      const count = data.copy(this.pageWithRoom(at + data.length - copied), at, copied);
      copied += count;
      this.end += count;
    }
  }

  /** The longest stretch of one stream at an offset from `start` up to, but not at, `end`. Use it before the next `trim`. */
  read(offset: number, mostBytes = PAGE_BYTES): { stream: StreamName; data: Buffer } {
    const index = this.runAt(offset);
    const page = this.pages[Math.floor(offset / PAGE_BYTES) - Math.floor(this.start / PAGE_BYTES)];
    const run = this.runs[index];
    if (!page || !run) throw new RangeError(`offset ${offset} is outside ${this.start}..${this.end}`);
    const at = offset % PAGE_BYTES;
    const until = this.runs[index + 1]?.from ?? this.end;
    return { stream: run.stream, data: page.subarray(at, at + Math.min(until - offset, mostBytes)) };
  }

  /** Lets go of the oldest pages until it costs at most `bytes`, but of nothing from `keepFrom` on. */
  trim(bytes: number, keepFrom: number): void {
    while (this.costBytes > bytes && this.start + PAGE_BYTES <= keepFrom) {
      free(this.pages.shift() ?? Buffer.alloc(0));
      this.start += PAGE_BYTES;
      this.runs.splice(0, this.runAt(this.start));
    }
  }

  /** Lets go of everything. Nothing may be appended afterwards. */
  clear(): void {
    this.start = this.end;
    this.pages.length = 0;
    this.runs.length = 0;
  }

  /** Most commands print little, so the first page starts small. */
  private pageWithRoom(wantedBytes: number): Buffer {
    const last = this.end % PAGE_BYTES === 0 ? undefined : this.pages.pop();
    let page = last;
    if (!page || page.length < Math.min(wantedBytes, PAGE_BYTES)) {
      page = Buffer.allocUnsafeSlow(this.end + wantedBytes <= FIRST_PAGE_BYTES ? FIRST_PAGE_BYTES : PAGE_BYTES);
      last?.copy(page);
    }
    this.pages.push(page);
    return page;
  }

  private runAt(offset: number): number {
    let low = 0;
    for (let high = this.runs.length - 1; low < high;) {
      const middle = Math.ceil((low + high) / 2);
      if ((this.runs[middle]?.from ?? Infinity) <= offset) low = middle;
      else high = middle - 1;
    }
    return low;
  }
}
