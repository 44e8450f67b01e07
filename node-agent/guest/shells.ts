import { randomBytes } from 'node:crypto';
import { CasuloError, hasReason } from '../../shared/errors.js';
import type { Cgroup } from '../cgroups/cgroup.js';
import type { GuestLink } from './link.js';
import type { Watchdog } from './watchdog.js';

/** The first move into a cgroup waits for a kernel grace period, and stalls forks. Moves just after it do not wait. */
const BATCH = 8;
const REFILL_AT = 1;

export interface Shell {
  slot: string;
  /** On the host. */
  pid: number;
  innerPid: number;
}

/** Shells that already wait in cgroups of their own, since moving a process there takes longer than a short command. */
export class Shells {
  private readonly spare: Promise<Shell>[] = [];

  constructor(
    private readonly link: GuestLink,
    private readonly cgroup: Cgroup,
    private readonly watchdog: Watchdog,
  ) {}

  take(): Promise<Shell> {
    return this.spare.shift()?.catch(() => this.prepare()) ?? this.prepare();
  }

  refill(count = BATCH): void {
    if (this.spare.length > REFILL_AT) return;
    while (this.spare.length < count) {
      const shell = this.prepare();
      // Whoever takes it tries again, and hears of the failure then.
      shell.catch(() => undefined);
      this.spare.push(shell);
    }
  }

  private async prepare(): Promise<Shell> {
    const slot = randomBytes(6).toString('hex');
    const inner = await this.watchdog.expect(this.link.guest.prepareShell({ slot })).catch((error: unknown) => {
      // The command that has used up the computer's processes is about to be killed.
      throw hasReason(error, 'LIMIT_EXCEEDED') ? new CasuloError('UNAVAILABLE', `${error.message} Try again.`) : error;
    });
    const pid = await this.cgroup.enter(slot, inner.pid);
    if (pid) return { slot, pid, innerPid: inner.pid };
    this.cgroup.remove(slot);
    throw new CasuloError('UNAVAILABLE', 'A new shell in the computer died at once. Try again.');
  }
}
