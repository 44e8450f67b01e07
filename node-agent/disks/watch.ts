import { Cause, type Explanation } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { FactKind } from '../../shared/node-protocol.js';
import { MIB } from '../../shared/units.js';
import type { Journal } from '../journal.js';
import type { DiskUsage } from './disks.js';
import { diskVerdict, type DiskHistory, type FailedCommand, isNearlyFull, noteUsage } from './verdict.js';

/** A disk is reported as full again only after it has had this much room. */
const ROOM_AGAIN_BYTES = 16 * MIB;

export function hostDiskFull(): CasuloError {
  return new CasuloError(
    'DISK_FULL',
    "The computer's host is out of disk space, so a larger allowance would not help. Files can still be read and deleted. Try again when it has room.",
  );
}

/** Watches one boot's disk, and says when it was the reason that work failed. */
export class DiskWatch {
  usage?: DiskUsage;
  private history: DiskHistory = {};
  private reported = false;

  constructor(
    private readonly measure: () => DiskUsage | undefined,
    private readonly journal: Journal,
  ) {}

  sample(): void {
    const usage = this.measure();
    if (!usage) return;
    const now = this.journal.runningMs;
    this.history = noteUsage(this.history, usage, now);
    this.usage = usage;
    if (usage.freeBytes > ROOM_AGAIN_BYTES) this.reported = false;
    if (this.history.filledAt === now) this.report(this.explain(usage.underQuota), '');
  }

  nearlyFull(): boolean {
    this.sample();
    return !!this.usage && !this.usage.underQuota && isNearlyFull(this.usage);
  }

  underQuota(): boolean {
    this.sample();
    return !!this.usage?.underQuota;
  }

  /** For a command that has failed, with nothing else to account for it. */
  explainFailure(command: FailedCommand, turnId: string): Explanation | undefined {
    this.sample();
    const cause = diskVerdict(this.history, command);
    if (!cause) return undefined;
    const explanation = this.explain(cause === Cause.HOST_DISK_FULL);
    this.report(explanation, turnId);
    return explanation;
  }

  private explain(byHost: boolean): Explanation {
    const diskBytes = byHost ? undefined : this.journal.record.diskBytes;
    return { cause: byHost ? Cause.HOST_DISK_FULL : Cause.DISK_FULL, message: '', memoryKill: undefined, diskBytes };
  }

  private report(explanation: Explanation, turnId: string): void {
    if (!this.reported) this.journal.tell({ kind: FactKind.DISK_EXHAUSTED, explanation, turnId });
    this.reported = true;
  }
}
