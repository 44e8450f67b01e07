import { constants } from 'node:os';
import { Cause, type Explanation, ProcessRole, RefusalReason, type Refusals, type Size } from '../../shared/api.js';
import type { ExitStatus, WatchResponse } from '../../shared/guest-protocol.js';
import { FactKind } from '../../shared/node-protocol.js';
import type { Cgroup } from '../cgroups/cgroup.js';
import type { Journal } from '../journal.js';
import type { DiskWatch } from '../disks/watch.js';
import type { MemoryMonitor } from '../memory/monitor.js';
import { commandVerdict } from '../memory/verdict.js';
import { FloodWatch } from './flood.js';
import type { Traffic } from './traffic.js';
import type { ProcessRecord, ProcessTable } from '../processes/table.js';

export const { SIGKILL } = constants.signals;

const NO_KILL = { memoryKill: undefined, killCause: undefined, killAt: undefined, outlivedKillMs: undefined };

/** Ends one boot's commands, and records why each ended. */
export class Supervisor {
  private readonly flood: FloodWatch;

  constructor(
    private readonly cgroup: Cgroup,
    private readonly journal: Journal,
    private readonly processes: ProcessTable,
    private readonly memory: MemoryMonitor,
    private readonly disk: DiskWatch,
    private readonly traffic: Traffic,
  ) {
    this.flood = new FloodWatch(cgroup);
  }

  /** Signals the command and all its descendants. */
  signal(process: ProcessRecord, signal: number, cause: Cause): void {
    if (this.processes.inSlot(process.slot) !== process) return;
    this.processes.update(process, { signalsSent: { [signal]: cause, ...process.signalsSent } });
    this.cgroup.signal(process.slot, signal);
  }

  /** Kills the largest process, as the kernel would at the limit of `size`. Returns the host's id for it. */
  killLargest(size: Size): number | undefined {
    const owners = new Map(
      this.processes.withCgroups().flatMap((process) => this.cgroup.pidsOf(process.slot).map((pid) => [pid, process])),
    );
    const [pid = 0] = this.cgroup.largestFirst([...owners.keys()]);
    const owner = owners.get(pid);
    if (!owner) return undefined;
    this.memory.reportNoRoomKill(owner, size);
    this.cgroup.kill(pid);
    return pid;
  }

  tick(resting: boolean): void {
    const now = this.journal.runningMs;
    const processes = this.processes.withCgroups();
    if (processes.length > 0 && this.flood.due(now, resting)) this.stopFlood();
    if (this.memory.stalled) this.stopStall(processes);
    for (const process of processes) {
      if (process.signalsSent[SIGKILL]) {
        // Until the cgroup is empty, since a process may have forked just as it was killed.
        this.cgroup.signal(process.slot, SIGKILL);
      } else if (!process.exit && now >= (process.timeoutAt ?? Infinity)) {
        this.signal(process, SIGKILL, Cause.TIMED_OUT);
      }
    }
  }

  /** Records a command's exit. The guest reports that it ended, and the kernel's counts decide why. */
  settle({ slot, code, signaled, outputBytes, complaint, noSpace, ignoredInterrupt }: ExitStatus): void {
    const process = this.processes.inSlot(slot);
    if (!process || process.exit) return;
    if (ignoredInterrupt && process.service === 'kernel')
      this.processes.update(process, { ignoredInterrupt, signalsSent: { [SIGKILL]: Cause.REQUESTED } });
    const peakBytes = code === 0 ? 0 : this.cgroup.slotPeakBytes(slot);
    this.memory.checkEnded(process);
    if (code !== 0) this.stopFlood();
    const refusedFork = code !== 0 && this.flood.blames(process, this.journal.runningMs);
    const cause = commandVerdict({ ...process, code, signaled, refusedFork });
    const unexplained = code !== 0 && (cause === Cause.EXITED || cause === Cause.SIGNALED);
    this.journal.atomically(() => {
      const failure = { beganAt: process.beganAt ?? 0, complained: noSpace, peakBytes };
      const gaveUp = unexplained
        ? (this.memory.explainFailure(process, code, complaint) ?? this.disk.explainFailure(failure, process.turnId))
        : undefined;
      // A command that waits for a host, or keeps trying it, often runs into its timeout.
      const mayBeRefused = (cause === Cause.EXITED || cause === Cause.TIMED_OUT) && !process.service;
      const refusals = mayBeRefused ? this.traffic.refusalsOf(process, code === 0) : undefined;
      const own = refusals && cause === Cause.EXITED && code !== 0 ? causeOf(refusals) : cause;
      const explanation = gaveUp ?? { cause: own, message: '', memoryKill: process.memoryKill, refusals };
      this.processes.update(process, { exit: { code, explanation }, outputBytes });
      if (process.id === this.journal.record.screenId) {
        this.journal.tell({ kind: FactKind.SCREEN_STOPPED, exitCode: code, explanation }, { screenId: undefined });
      }
      if (process.role !== ProcessRole.DRIVER) return;
      this.journal.tell({ kind: FactKind.DRIVER_EXITED, turnId: process.turnId, exitCode: code, explanation });
    });
    // Processes that a service left behind would keep its port or profile from the next run.
    if (process.service) this.signal(process, SIGKILL, Cause.REQUESTED);
    // The next sample removes its cgroup, so that removing it does not delay the report of the exit.
    this.memory.hurry();
  }

  /** For code that has ended in a kernel that lives on. `plain` is its cause if nothing else accounts for it. */
  explainCell(
    kernel: ProcessRecord,
    plain: Cause,
    { beganAt, noSpace }: { beganAt: number; noSpace: boolean },
  ): Explanation {
    this.memory.checkEnded(kernel);
    const { memoryKill, killCause } = kernel;
    // The kill of a child is told once, and must not be taken for the cause of the kernel's own later end.
    if (memoryKill) this.processes.update(kernel, NO_KILL);
    const failed = plain === Cause.FAILED;
    if (failed && killCause) return { cause: killCause, message: '', memoryKill };
    const full = noSpace && this.disk.explainFailure({ beganAt, complained: true, peakBytes: 0 }, kernel.turnId);
    if (failed && full) return full;
    const refusals = this.traffic.refusalsOf(kernel, plain === Cause.COMPLETED);
    return { cause: failed && refusals ? causeOf(refusals) : plain, message: '', memoryKill, refusals };
  }

  /** Catches up with a guest that has just been reached. */
  adopt({ runningSlots, exits }: WatchResponse): void {
    for (const exit of exits) this.settle(exit);
    // Recorded but never handed to the guest, so a retry may run it.
    for (const process of this.processes.running()) {
      if (!runningSlots.includes(process.slot)) this.processes.forget(process);
    }
  }

  private stopStall(processes: ProcessRecord[]): void {
    this.memory.stalled = false;
    const sizes = processes.map((process) => ({ process, bytes: this.cgroup.slotBytes(process.slot) }));
    const largest = sizes.sort((a, b) => b.bytes - a.bytes)[0]?.process;
    if (!largest || largest.signalsSent[SIGKILL]) return;
    this.signal(largest, SIGKILL, this.memory.reportStallKill(largest));
  }

  private stopFlood(): void {
    const culprit = this.flood.look(this.processes.withCgroups(), this.journal.runningMs);
    if (culprit) this.signal(culprit, SIGKILL, Cause.PROCESS_LIMIT);
  }
}

function causeOf({ hosts }: Refusals): Cause {
  return hosts.some(({ reason }) => reason === RefusalReason.PENDING) ? Cause.APPROVAL_PENDING : Cause.NETWORK_REFUSED;
}
