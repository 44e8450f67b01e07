import type { Usage } from '../../shared/api.js';
import type { Sample } from '../../shared/node-protocol.js';
import { MemoryHistory } from './memory-history.js';

type Totals = Pick<Sample, 'runningSeconds' | 'cpuSeconds'>;

/** What a computer uses. It changes too often to commit each time, so the totals are saved with its next change. */
export class Meter {
  usage?: Usage;
  history?: MemoryHistory;
  readonly totals: Totals;

  constructor({ runningSeconds, cpuSeconds }: Totals) {
    this.totals = { runningSeconds, cpuSeconds };
  }

  noteTotals({ runningSeconds, cpuSeconds }: Totals): void {
    this.totals.runningSeconds = Math.max(this.totals.runningSeconds, runningSeconds);
    this.totals.cpuSeconds = Math.max(this.totals.cpuSeconds, cpuSeconds);
  }

  /** False if it has seen this usage before. */
  note(sample: Sample): boolean {
    const { usage, peakBytes } = sample;
    this.noteTotals(sample);
    if (!usage || usage.time?.getTime() === this.usage?.time?.getTime()) return false;
    this.usage = usage;
    const timeMs = usage.time?.getTime() ?? 0;
    this.history ??= new MemoryHistory(timeMs);
    this.history.note(timeMs, Math.max(peakBytes, usage.memoryBytes), usage.memoryLimitBytes);
    return true;
  }
}
