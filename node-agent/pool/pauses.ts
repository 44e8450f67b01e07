import { renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { kill } from 'node:process';
import { read, unlessGone } from '../cgroups/files.js';
import { HELD } from './layout.js';
import { isInComputer } from './space.js';

const isStopped = (pid: number): boolean => /^State:\t[Tt]/m.test(read(`/proc/${pid}/status`));

/** The processes that the guard has paused. It uses signals, since the freezer is Docker's. */
export class Pauses {
  private readonly path: string;
  /** In the order in which they were paused. */
  private pids: number[] = [];

  constructor(poolFolder: string) {
    this.path = join(poolFolder, HELD);
  }

  /** Those that an earlier guard paused are taken over, even if it did so while it was being replaced. */
  held(): Set<number> {
    return new Set([...this.pids, ...read(this.path).split(' ').filter(Boolean).map(Number)]);
  }

  /** Pauses these, and lets all others continue. Parents stop first and continue last, so no shell sees a job stop. */
  set(pids: number[]): void {
    const [wanted, before] = [new Set(pids), this.held()];
    const freed = [...before].filter((pid) => !wanted.has(pid)).reverse();
    // Some may have been paused before, and then continued by another process.
    const running = [...wanted].filter((pid) => !isStopped(pid)).sort((a, b) => a - b);
    const fresh = running.filter((pid) => !before.has(pid));
    // After a reboot the numbers are other processes'.
    for (const pid of freed) if (isInComputer(pid)) unlessGone(() => kill(pid, 'SIGCONT'));
    this.pids = [...[...before].filter((pid) => wanted.has(pid)), ...fresh];
    try {
      if (freed.length + fresh.length > 0) this.record();
    } finally {
      for (const pid of running) unlessGone(() => kill(pid, 'SIGSTOP'));
    }
  }

  private record(): void {
    if (this.pids.length === 0) return rmSync(this.path, { force: true });
    // Another guard may be reading, and half a number is another process.
    const draft = `${this.path}.${process.pid}`;
    try {
      writeFileSync(draft, this.pids.join(' '));
      renameSync(draft, this.path);
    } finally {
      rmSync(draft, { force: true });
    }
  }
}
