import { rmSync, writeFileSync } from 'node:fs';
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
  private pids: number[];

  /** Takes over the processes that an earlier guard left paused. */
  constructor(poolFolder: string) {
    this.path = join(poolFolder, HELD);
    this.pids = read(this.path).split(' ').filter(Boolean).map(Number);
  }

  /** Pauses these, and lets all others continue. Parents stop first and continue last, so no shell sees a job stop. */
  set(pids: number[]): void {
    const [wanted, before] = [new Set(pids), new Set(this.pids)];
    const freed = this.pids.filter((pid) => !wanted.has(pid)).reverse();
    const fresh = pids.filter((pid) => !before.has(pid) && !isStopped(pid)).sort((a, b) => a - b);
    if (freed.length + fresh.length === 0) return;
    // After a reboot the numbers are other processes'.
    for (const pid of freed) if (isInComputer(pid)) unlessGone(() => kill(pid, 'SIGCONT'));
    this.pids = [...this.pids.filter((pid) => wanted.has(pid)), ...fresh];
    try {
      if (this.pids.length > 0) writeFileSync(this.path, this.pids.join(' '));
      else rmSync(this.path, { force: true });
    } finally {
      for (const pid of fresh) unlessGone(() => kill(pid, 'SIGSTOP'));
    }
  }
}
