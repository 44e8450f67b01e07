import type { Usage } from '../../shared/api.js';
import type { Sample } from '../../shared/node-protocol.js';
import { MIB } from '../../shared/units.js';
import type { ComputerRow } from '../store/rows.js';
import { meteredOf, type Totals } from './bill.js';
import { MemoryHistory } from './memory-history.js';

/** How far the table of usage may be behind a computer. SumUsage catches up first. */
const CHARGE_EVERY_MS = 5 * 60_000;
/** A quota follows a disk more closely. */
const FOR_A_QUOTA = { everyMs: 2000, bytes: 4 * MIB };

/** A sandbox keeps this many samples of its usage. When they are full, the older half is thinned. */
const SAMPLES = { most: 64, everyMs: 5000 };

const spanOf = (usage?: Usage): number => Math.floor((usage?.time?.getTime() ?? 0) / SAMPLES.everyMs);

type Measured = Totals & Pick<ComputerRow, 'diskBytes'>;

/** What a computer uses. It changes too often to commit each time, so the totals are saved with its next change. */
export class Meter {
  usage?: Usage;
  history?: MemoryHistory;
  /** Only a sandbox has them. */
  samples?: Usage[];
  readonly totals: Measured;

  constructor(
    { runningSeconds, cpuSeconds, diskBytes, sandbox }: ComputerRow,
    /** When it was last charged, on the monotonic clock. */
    public chargedAt: number,
  ) {
    this.totals = { runningSeconds, cpuSeconds, diskBytes };
    if (sandbox) this.samples = [];
  }

  /** It has used something that the row has not been charged. */
  isAhead(row: ComputerRow): boolean {
    const [{ totals }, { runningSeconds, cpuSeconds }] = [this, meteredOf(row)];
    return (
      totals.runningSeconds > runningSeconds || totals.cpuSeconds > cpuSeconds || totals.diskBytes !== row.diskBytes
    );
  }

  isDue(row: ComputerRow, now: number, hasQuota: boolean): boolean {
    const changed = hasQuota && Math.abs((this.totals.diskBytes ?? 0) - (row.diskBytes ?? 0)) >= FOR_A_QUOTA.bytes;
    return now - this.chargedAt >= (changed ? FOR_A_QUOTA.everyMs : CHARGE_EVERY_MS) && this.isAhead(row);
  }

  noteTotals({ runningSeconds, cpuSeconds, diskBytes }: Measured): void {
    if (diskBytes) this.totals.diskBytes = diskBytes;
    this.totals.runningSeconds = Math.max(this.totals.runningSeconds, runningSeconds);
    this.totals.cpuSeconds = Math.max(this.totals.cpuSeconds, cpuSeconds);
  }

  /** False if it has seen this usage before. */
  note(sample: Sample): boolean {
    const { usage, peakBytes } = sample;
    this.noteTotals({ ...sample, diskBytes: usage?.diskBytes });
    if (!usage || usage.time?.getTime() === this.usage?.time?.getTime()) return false;
    this.usage = usage;
    const timeMs = usage.time?.getTime() ?? 0;
    this.history ??= new MemoryHistory(timeMs);
    this.history.note(timeMs, Math.max(peakBytes, usage.memoryBytes), usage.memoryLimitBytes);
    if (this.samples && spanOf(usage) !== spanOf(this.samples.at(-1))) {
      if (this.samples.length === SAMPLES.most)
        this.samples = this.samples.filter((_, at) => at % 2 === 0 || at >= SAMPLES.most / 2);
      this.samples.push(usage);
    }
    return true;
  }
}
