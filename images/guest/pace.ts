/** How far a command may run ahead of the reader that sets its pace. */
export const LEAD_BYTES = 512 * 1024;
/** How long it waits for a reader whose stream broke, or for a stand-in that has stalled. */
export const PATIENCE_MS = 10_000;

/** A caller's new stream can arrive this long before the news that its old one broke. */
const OVERTAKE_MS = 1000;

export interface Reader {
  offset: number;
}

/**
 * Which reader a command waits for. The one that started it, or took over, is waited for without limit.
 * When its stream breaks, a reader that comes soon after, or came just before, stands in: it may be the same caller.
 * A background command that is followed waits only for the first kind, and only while its stream is open.
 */
export class Pace {
  private pacer?: Reader;
  private role: 'owner' | 'stand-in' | 'away' = 'away';
  private newcomer?: { reader: Reader; joinedAt: number };
  private lapse?: NodeJS.Timeout;

  constructor(
    private readonly output: { readonly end: number },
    private readonly paced: boolean,
    private readonly onRoom: () => void,
    private readonly patient = true,
  ) {
    if (paced) this.appoint({ offset: 0 }, 'away');
  }

  /** Output from here on has yet to reach the pacer. */
  get offset(): number {
    return this.pacer?.offset ?? this.output.end;
  }

  get held(): boolean {
    return this.output.end - this.offset >= LEAD_BYTES;
  }

  get caughtUp(): boolean {
    return this.role !== 'away' && this.pacer?.offset === this.output.end;
  }

  join(reader: Reader, takeOver: boolean): void {
    if (this.paced && takeOver) this.appoint(reader, 'owner');
    else if (this.pacer && this.role === 'away') this.appoint(reader, 'stand-in');
    else this.newcomer = { reader, joinedAt: performance.now() };
    this.onRoom();
  }

  advanced(reader: Reader): void {
    if (reader !== this.pacer) return;
    this.lapse?.refresh();
    this.onRoom();
  }

  /** Its stream broke. */
  leave(reader: Reader): void {
    if (this.newcomer?.reader === reader) this.newcomer = undefined;
    if (reader !== this.pacer) return;
    const { reader: last, joinedAt = -Infinity } = this.newcomer ?? {};
    const newest = performance.now() - joinedAt <= OVERTAKE_MS ? last : undefined;
    if (this.patient) this.appoint(newest ?? reader, newest ? 'stand-in' : 'away');
    else this.appoint(undefined, 'owner');
    this.onRoom();
  }

  /** It has read to the end. */
  finish(reader: Reader): void {
    if (this.newcomer?.reader === reader) this.newcomer = undefined;
    if (reader === this.pacer) this.appoint(undefined, 'owner');
  }

  private appoint(pacer: Reader | undefined, role: Pace['role']): void {
    clearTimeout(this.lapse);
    this.pacer = pacer;
    this.role = role;
    this.lapse = role === 'owner' ? undefined : setTimeout(() => this.expire(), PATIENCE_MS);
  }

  private expire(): void {
    if (this.role === 'stand-in' && !this.held) return void this.lapse?.refresh();
    this.appoint(undefined, 'owner');
    this.onRoom();
  }
}

/** A terminal goes at the pace of its fastest reader, so that a stalled one holds up no other. With none, it runs on. */
export class SharedPace {
  private readonly readers = new Set<Reader>();

  constructor(
    private readonly output: { readonly end: number },
    private readonly onRoom: () => void,
  ) {}

  get offset(): number {
    return this.readers.size > 0 ? Math.max(...[...this.readers].map(({ offset }) => offset)) : this.output.end;
  }

  get held(): boolean {
    return this.output.end - this.offset >= LEAD_BYTES;
  }

  get caughtUp(): boolean {
    return this.readers.size > 0 && this.offset === this.output.end;
  }

  join(reader: Reader): void {
    this.readers.add(reader);
    this.onRoom();
  }

  advanced(): void {
    this.onRoom();
  }

  leave(reader: Reader): void {
    this.readers.delete(reader);
    this.onRoom();
  }

  finish(reader: Reader): void {
    this.readers.delete(reader);
  }
}
