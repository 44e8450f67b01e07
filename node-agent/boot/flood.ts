import { LIMITS } from '../../shared/limits.js';
import type { Cgroup } from '../cgroups/cgroup.js';
import type { ProcessRecord } from '../processes/table.js';

const LOOK_MS = 250;
const RESTING_LOOK_MS = 2000;
/** A command that fails this soon after a refused fork is taken to have failed because of it. */
const CONSEQUENCE_MS = 1000;
/** The same for one that was running then. On a busy host, thousands of threads take seconds to end. */
const DYING_MS = 5000;
/** With fewer tasks left than this, the flood has ended by itself. */
const STILL_FULL = 0.75 * LIMITS.tasksPerComputer;

/** Notices when a computer reaches its process limit. It can then start no command, not even one to kill the others. */
export class FloodWatch {
  private refusals: number;
  private lookedAt = -Infinity;
  private last?: { at: number; running: ProcessRecord[]; culprit?: ProcessRecord };

  constructor(private readonly cgroup: Cgroup) {
    this.refusals = cgroup.refusedForks();
  }

  due(now: number, resting: boolean): boolean {
    return now - this.lookedAt >= (resting ? RESTING_LOOK_MS : LOOK_MS);
  }

  /** Returns the command to kill, if any: the one with the most tasks. */
  look(processes: ProcessRecord[], now: number): ProcessRecord | undefined {
    this.lookedAt = now;
    const before = this.refusals;
    this.refusals = this.cgroup.refusedForks();
    if (this.refusals <= before) return undefined;
    const counts = processes.map((process) => ({ process, tasks: this.cgroup.tasks(process.slot) }));
    const full = counts.reduce((sum, { tasks }) => sum + tasks, 0) >= STILL_FULL;
    const culprit = full ? counts.sort((a, b) => b.tasks - a.tasks)[0]?.process : undefined;
    // One that was killed may be refused again as it dies. Once it has ended, a refusal is another command's.
    const dying = this.last?.culprit?.exit ? undefined : this.last?.culprit;
    this.last = { at: now, running: processes.filter(({ exit }) => !exit), culprit: culprit ?? dying };
    return culprit;
  }

  /** Whether the process limit explains this command's failure. If no command was killed, the first to fail is blamed. */
  blames(process: ProcessRecord, now: number): boolean {
    const { last } = this;
    if (!last || now - last.at > (last.running.includes(process) ? DYING_MS : CONSEQUENCE_MS)) return false;
    return (last.culprit ??= process) === process;
  }
}
