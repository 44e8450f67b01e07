import { StringDecoder } from 'node:string_decoder';
import { Condition } from '../../../shared/condition.js';
import type { RunCodeResponse } from '../../../shared/generated/casulo/v1/code.js';
import type { RunCellRequest, RunCellResponse } from '../../../shared/guest-protocol.js';
import { MIB } from '../../../shared/units.js';
import type { StreamName } from '../output-log.js';
import { LEAD_BYTES } from '../pace.js';

/** Text waits this long for more, so that the parts of one `print` come together. The cell's end does not wait. */
const GATHER_MS = 50;
const GATHERED_CHARACTERS = 64 * 1024;
/** Interrupted code must be free to end, so it waits for no reader. What it prints beyond this is dropped. */
const MOST_BYTES = 8 * MIB;
const MESSAGE_BYTES = 128;

type CellEvent = NonNullable<RunCellResponse['event']>;

/** The code of one call, and what its reader has yet to get. */
export class Cell {
  interrupted = false;
  over = false;
  readonly changed = new Condition();
  private readonly unread: { event: CellEvent; bytes: number }[] = [];
  private unreadBytes = 0;
  private droppedBytes = 0;
  private gathered?: { $case: StreamName; value: string };
  private timer?: NodeJS.Timeout;
  private readonly decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };

  constructor(
    readonly request: RunCellRequest,
    private readonly onRoom: () => void,
  ) {}

  /** Its reader is behind, so the code must wait. */
  get held(): boolean {
    return !this.interrupted && this.unreadBytes >= LEAD_BYTES;
  }

  begin(): void {
    this.push({ $case: 'began', value: true });
  }

  print(stream: StreamName, data: Buffer): void {
    this.gather(stream, this.decoders[stream].write(data));
  }

  add(output: RunCodeResponse, bytes: number): void {
    this.flush();
    if (this.unreadBytes < MOST_BYTES) this.push({ $case: 'output', value: output }, bytes);
    else this.droppedBytes += bytes;
  }

  end(event: CellEvent, error?: RunCodeResponse): void {
    if (this.over) return;
    for (const stream of ['stdout', 'stderr'] as const) this.gather(stream, this.decoders[stream].end());
    this.flush();
    const notice = `\ncasulo: about ${this.droppedBytes} bytes of output were dropped, because nobody read them in time.\n`;
    if (this.droppedBytes > 0) this.push({ $case: 'output', value: { event: { $case: 'stderr', value: notice } } });
    if (error) this.push({ $case: 'output', value: error });
    this.over = true;
    this.push(event);
  }

  async *read(signal: AbortSignal): AsyncGenerator<RunCellResponse> {
    while (await this.changed.until(() => this.over || this.unread.length > 0, signal)) {
      const next = this.unread.shift();
      if (!next) return;
      this.unreadBytes -= next.bytes;
      this.onRoom();
      yield { event: next.event };
    }
  }

  private gather(stream: StreamName, text: string): void {
    if (!text || this.over) return;
    if (this.gathered?.$case !== stream) this.flush();
    this.gathered ??= { $case: stream, value: '' };
    this.gathered.value += text;
    if (this.gathered.value.length >= GATHERED_CHARACTERS) this.flush();
    else this.timer ??= setTimeout(() => this.flush(), GATHER_MS);
  }

  private flush(): void {
    const { gathered: event } = this;
    clearTimeout(this.timer);
    this.timer = this.gathered = undefined;
    if (event) this.add({ event }, event.value.length);
  }

  private push(event: CellEvent, bytes = 0): void {
    this.unread.push({ event, bytes: bytes + MESSAGE_BYTES });
    this.unreadBytes += bytes + MESSAGE_BYTES;
    this.changed.notify();
  }
}
