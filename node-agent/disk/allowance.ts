// No common file system gives Docker a quota, so a computer's files are counted. Counting is slow, and is done only
// when the whole file system has grown by enough that this computer could have passed its allowance.
import { CasuloError } from '../../shared/errors.js';
import { formatMemory, MIB } from '../../shared/units.js';
import type { Computer } from '../computers/computer.js';
import type { Host } from '../host.js';

const LOOK_MS = 250;
const RESTING_EXTRA_MS = 650;
/** Another computer's deletions can hide this one's writes from the file system's total. */
const RECOUNT_MS = 120_000;
/** More than its guest uses in that time to answer pings. */
const RECOUNT_CPU_SECONDS = 0.2;
const LONGEST_REST_MS = 2000;
/** What a computer that is over may add while it tidies up. */
const SLACK_BYTES = 32 * MIB;
/** Of an upload, between here and the disk, where no count sees it. */
const IN_FLIGHT_BYTES = 8 * MIB;
/** Stopped this often without getting back under, it runs no more commands. */
const STRIKES = 3;

export interface Overdraft {
  /** Unset until it has been counted since its stop or its move. */
  bytes?: number;
  strikes: number;
}

/** Holds one computer to its disk allowance. */
export class Allowance {
  private counted = { bytes: 0, at: -Infinity, cpuSeconds: -Infinity };
  /** The least that the file system has held since. */
  private lowestBytes = Infinity;
  private uploadedBytes = 0;
  private lookAt = 0;
  private counting?: Promise<void>;

  constructor(
    private readonly host: Host,
    private readonly computer: Computer,
    private readonly onPassed: () => void,
  ) {
    if (computer.record.boot === 0) this.counted = { bytes: 0, at: host.clock.monotonic(), cpuSeconds: 0 };
  }

  get passed(): boolean {
    const { overdraft, terms } = this.computer.record;
    return this.counted.bytes > Math.max(terms.diskBytes, overdraft ? (overdraft.bytes ?? Infinity) + SLACK_BYTES : 0);
  }

  tick(resting: boolean): void {
    const now = this.host.clock.monotonic();
    if (now < this.lookAt + (resting ? RESTING_EXTRA_MS : 0)) return;
    this.lookAt = now + LOOK_MS;
    const { record, journal } = this.computer;
    const usedBytes = this.host.disk.usedBytes(record.layer);
    this.lowestBytes = Math.min(this.lowestBytes, usedBytes);
    if (this.counting) return;
    if (this.passed) return this.onPassed();
    const workedSeconds = journal.cpuSeconds - this.counted.cpuSeconds;
    const suspect = workedSeconds > 0 && this.counted.bytes + usedBytes - this.lowestBytes > record.terms.diskBytes;
    const uncounted = record.overdraft && record.overdraft.bytes === undefined;
    if (!suspect && !uncounted && (workedSeconds < RECOUNT_CPU_SECONDS || now - this.counted.at < RECOUNT_MS)) return;
    this.count().catch((error: unknown) =>
      this.host.log.warn({ computerId: record.id, err: error }, 'files could not be counted'),
    );
  }

  /** Call it once the computer has been stopped for this. */
  strike(): void {
    const { record, journal } = this.computer;
    journal.update({ overdraft: { strikes: (record.overdraft?.strikes ?? 0) + 1 } });
  }

  /** Before each command. */
  async admitCommand(): Promise<void> {
    const { record } = this.computer;
    if (record.overdraft) await this.recount();
    if ((record.overdraft?.strikes ?? 0) >= STRIKES)
      throw this.refusal(
        'It runs no commands until it is back under. Delete files with RemoveFile, or "casulo files rm".',
      );
  }

  /** Before each part of an upload. */
  async admitWrite(bytes: number): Promise<void> {
    const fits = (): boolean =>
      this.counted.bytes + this.uploadedBytes + bytes + IN_FLIGHT_BYTES <= this.computer.record.terms.diskBytes;
    if (!fits() || this.computer.record.overdraft) await this.recount();
    if (!fits()) throw this.refusal("Delete some files, or raise the agent's disk allowance.");
    this.uploadedBytes += bytes;
  }

  private refusal(advice: string): CasuloError {
    const allowance = formatMemory(this.computer.record.terms.diskBytes);
    return new CasuloError(
      'DISK_FULL',
      `There is no room in the computer's ${allowance} of disk: it holds ${formatMemory(this.counted.bytes)}. ${advice}`,
    );
  }

  /** A count that is under way may have missed the latest change. */
  private async recount(): Promise<void> {
    await this.counting?.catch(() => undefined);
    await this.count();
  }

  private count(): Promise<void> {
    return (this.counting ??= this.measure().finally(() => (this.counting = undefined)));
  }

  private async measure(): Promise<void> {
    const { clock, disk } = this.host;
    const { record, journal, boot } = this.computer;
    const before = { at: clock.monotonic(), cpuSeconds: journal.cpuSeconds };
    this.counted = { ...this.counted, ...before };
    this.uploadedBytes = 0;
    this.lowestBytes = disk.usedBytes(record.layer);
    const { overdraft } = record;
    const bytes = await disk.measure(record.id, record.layer, boot?.cgroup.pids() ?? []);
    this.counted = { ...before, bytes };
    const now = clock.monotonic();
    this.lookAt = this.passed ? 0 : now + Math.min(LONGEST_REST_MS, now - before.at);
    const { terms } = record;
    if (
      overdraft &&
      overdraft === record.overdraft &&
      (bytes < (overdraft.bytes ?? Infinity) || bytes <= terms.diskBytes)
    )
      journal.update({ overdraft: bytes > terms.diskBytes ? { ...overdraft, bytes } : undefined });
  }
}
