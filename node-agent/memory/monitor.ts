import { Cause, type Explanation, type Size, type Usage } from '../../shared/api.js';
import type { Clock } from '../../shared/clock.js';
import type { MemoryComplaint } from '../../shared/guest-protocol.js';
import { FactKind } from '../../shared/node-protocol.js';
import { MIB } from '../../shared/units.js';
import type { Cgroup } from '../cgroups/cgroup.js';
import type { Journal } from '../journal.js';
import type { MemoryCause, ProcessRecord, ProcessTable } from '../processes/table.js';
import { Footprints } from './footprints.js';
import { largestFor } from './growth.js';
import { heapVerdict } from './heap-verdict.js';
import {
  computerVerdict,
  type DeathEvidence,
  describeKill,
  GUEST_DYING_MS,
  type MemoryDeath,
  outgrew,
  SURVIVAL_MS,
  whoseMemory,
} from './verdict.js';
import { Stall } from './stall.js';
import { climb, nextSampleInMs } from './warnings.js';

const CLIMB_FACTOR = 1.05;
const CLIMB_BYTES = 8 * MIB;
const STILL_LOOK_MS = 900;
const STILL_FOR_MS = 15_000;
/** An idle guest uses a little, and with this much nothing can have allocated more than a few megabytes. */
const STILL_CPU_SECONDS = 0.005;
const CPU_WINDOW_MS = 500;
/** Below this many CPUs a computer is resting, and is sampled less often. */
const WORKING_CPUS = 0.05;
/** Work that pauses for less than this, as between a build's steps, is still work. */
const REST_AFTER_MS = 3000;

type MemoryUsage = Omit<Usage, 'diskBytes' | 'diskLimitBytes'>;

/** Watches one boot's cgroup: its usage, its warnings, and whom the kernel killed. */
export class MemoryMonitor {
  readonly evidence: DeathEvidence = {};
  usage?: MemoryUsage;
  /** Set when work must be ended for memory. Whoever does that clears it. */
  stalled = false;
  /** When its use last rose, and when work last died because the node had no room for it to grow. */
  roseAt = -Infinity;
  starvedAt = -Infinity;
  private lowBytes = Infinity;
  private readonly stall = new Stall();
  private readonly footprints: Footprints;
  /** The peak since the last report to the coordinator, and the peak in that report. */
  private peak = { bytes: 0, toldBytes: 0 };
  private dueAt = 0;
  private workedAt = 0;
  private highestBytes = 0;
  private guestKills = 0;
  private reachedAt = -Infinity;
  private last?: { at: number; cpuSeconds: number };
  private window?: { at: number; cpuSeconds: number };

  constructor(
    private readonly clock: Clock,
    private readonly cgroup: Cgroup,
    private readonly journal: Journal,
    private readonly processes: ProcessTable,
    /** A turn may be over before the next heartbeat, and its peak must reach the coordinator first. */
    private readonly onClimb: () => void,
  ) {
    this.footprints = new Footprints(cgroup);
  }

  /** The size whose memory is the kernel's limit. */
  private get limit(): Size {
    return this.journal.record.ceiling ?? this.journal.record.size;
  }

  private get largest(): Size {
    return largestFor(this.journal.record.size, this.journal.record.terms.maxSize);
  }

  takePeak(): number {
    const { bytes } = this.peak;
    this.peak = { bytes: 0, toldBytes: bytes };
    return bytes;
  }

  /** Call it when a turn may be beginning, so that an earlier turn's peak does not count for it. */
  forgetPeak(): void {
    this.sample();
    this.peak.bytes = 0;
    this.peak.toldBytes = Math.min(this.peak.toldBytes, this.usage?.memoryBytes ?? 0);
    this.hurry();
  }

  /** Something may be about to happen: sample at the next tick. */
  hurry(): void {
    this.dueAt = 0;
  }

  /** It has used next to no CPU for a while, and nothing has been asked of it. */
  resting(now: number): boolean {
    return this.dueAt > 0 && now - this.workedAt >= REST_AFTER_MS;
  }

  tick(): void {
    const now = this.clock.monotonic();
    if (now < this.dueAt) return;
    const { usage, last } = this;
    // Allocating takes CPU. A kill brings Docker's event, and with that a sample.
    const still =
      usage &&
      last &&
      this.resting(now) &&
      now - last.at < STILL_FOR_MS &&
      Math.abs(this.cgroup.cpuSeconds() - last.cpuSeconds) < STILL_CPU_SECONDS;
    if (!still) return this.sample();
    this.dueAt = now + STILL_LOOK_MS;
    this.usage = { ...usage, time: new Date(this.clock.now()), cpus: 0 };
    this.peak.bytes = Math.max(this.peak.bytes, usage.memoryBytes);
  }

  sample(): void {
    const now = this.clock.monotonic();
    for (const process of this.processes.withCgroups()) this.footprints.collect(process);
    const sample = this.cgroup.sample();
    if (!sample) return;
    const { record } = this.journal;
    const { memoryBytes, cpuSeconds } = sample;
    const cpusSince = (then?: { at: number; cpuSeconds: number }): number =>
      then && now > then.at ? Math.max(0, ((cpuSeconds - then.cpuSeconds) * 1000) / (now - then.at)) : 0;

    if (this.dueAt === 0 || cpusSince(this.last) > WORKING_CPUS) this.workedAt = now;
    const working = now - this.workedAt < REST_AFTER_MS;
    this.dueAt = now + nextSampleInMs(memoryBytes, record.size.memoryBytes, working);
    this.last = { at: now, cpuSeconds };
    let cpus = this.usage?.cpus ?? 0;
    if (!this.window || now - this.window.at >= CPU_WINDOW_MS) {
      cpus = cpusSince(this.window);
      this.window = this.last;
    }
    this.usage = { time: new Date(this.clock.now()), memoryBytes, memoryLimitBytes: record.size.memoryBytes, cpus };
    this.highestBytes = Math.max(this.highestBytes, memoryBytes);
    this.journal.noteCpu(cpuSeconds);

    if (memoryBytes > this.lowBytes + CLIMB_BYTES) this.roseAt = now;
    if (this.roseAt === now || memoryBytes < this.lowBytes) this.lowBytes = memoryBytes;
    const peakBytes = Math.min(this.footprints.peakUpTo(sample), Math.max(memoryBytes, this.limit.memoryBytes));
    this.peak.bytes = Math.max(this.peak.bytes, peakBytes);
    if (peakBytes > this.peak.toldBytes * CLIMB_FACTOR + CLIMB_BYTES) this.onClimb();
    this.stalled ||= this.stall.judge(sample, this.limit.memoryBytes, this.journal.runningMs);
    this.noteLimit();
    // Kills first: a sample taken just after one is low, and would arm the warnings that belong to its climb.
    for (const process of this.processes.withCgroups()) this.check(process);
    this.checkGuest();
    this.warn({ ...this.usage, memoryLimitBytes: this.limit.memoryBytes });
  }

  /** Notes any new kill in the command's cgroup, and removes that cgroup once the command has left nothing behind. */
  private check(process: ProcessRecord): void {
    const kills = this.cgroup.kills(process.slot);
    if (kills > process.kills) {
      this.evidence.commandKillAt = this.clock.monotonic();
      this.journal.atomically(() => this.recordKill(process, this.reportKernelKill(process), kills));
    }
    // Looks at the process itself, since the guest's report of an exit can be late: a large victim is slow to die.
    // In a terminal the first process only relays, and the command is its child.
    if (
      process.killAt !== undefined &&
      !process.exit &&
      this.cgroup.thrives(process.slot, process.pid, !!process.terminal)
    ) {
      process.outlivedKillMs = this.journal.runningMs - process.killAt;
      if (process.outlivedKillMs < SURVIVAL_MS) this.hurry();
    }
    if (process.exit && this.cgroup.remove(process.slot)) this.processes.cgroupRemoved(process);
  }

  /** For a command that has just ended, whose spike must count before its turn can end. */
  checkEnded(process: ProcessRecord): void {
    if (this.footprints.collect(process)) this.sample();
    if (this.peak.bytes > this.peak.toldBytes + MIB) this.onClimb();
    this.check(process);
  }

  /** Reports that the node agent is about to kill this command for memory, because the kernel will not. */
  reportStallKill(process: ProcessRecord): MemoryCause {
    const death = outgrew(this.limit, this.largest, process.id);
    this.journal.atomically(() => this.processes.update(process, { memoryKill: this.tell(death, process).memoryKill }));
    return death.cause;
  }

  /** Reports that one of this command's processes is to be killed, because the node can grant no more than `size`. */
  reportNoRoomKill(process: ProcessRecord, size: Size): void {
    this.journal.atomically(() =>
      this.recordKill(process, this.tell(outgrew(size, this.largest, process.id), process)),
    );
  }

  /** For a command that failed with no kill to account for it: whether a program in it gave up for lack of memory. */
  explainFailure(process: ProcessRecord, code: number, complaint?: MemoryComplaint): Explanation | undefined {
    const { limit, largest } = this;
    const { heapSize = limit, peakBytes = 0 } = process;
    const size = heapSize.memoryBytes < limit.memoryBytes ? heapSize : limit;
    const verdict = heapVerdict({ ...process, code, complaint, sizeBytes: size.memoryBytes });
    if (!verdict) return undefined;
    if (verdict !== 'size')
      return { cause: Cause.PROGRAM_MEMORY_LIMIT, message: '', memoryKill: process.memoryKill, programLimit: verdict };
    const resized = size !== limit;
    const { cause, memoryKill } = outgrew(size, resized ? size : largest, process.id);
    // A caller that takes the suggestion must not shrink the computer.
    const suggestedSize = resized ? limit.name : memoryKill.suggestedSize;
    const figures = { suggestedSize, peakBytes: Math.min(peakBytes, size.memoryBytes), heapFull: true };
    return { message: '', ...this.tell({ cause, memoryKill: { ...memoryKill, ...figures } }, process) };
  }

  /** Why the computer died, by the evidence so far. */
  explainDeath(): Explanation {
    const now = this.clock.monotonic();
    const cause = computerVerdict(this.evidence, now);
    if (cause !== Cause.OUT_OF_MEMORY) return { cause, message: '', memoryKill: undefined };
    const { guestKillAt = -Infinity } = this.evidence;
    const killAt = now - guestKillAt <= GUEST_DYING_MS ? guestKillAt : now;
    return { message: '', ...this.reportKernelKill(undefined, killAt) };
  }

  private noteLimit(): void {
    if (this.cgroup.reached(this.limit.memoryBytes)) this.reachedAt = this.clock.monotonic();
  }

  private checkGuest(): void {
    const kills = this.cgroup.guestKills();
    if (kills <= this.journal.record.guestKills) return;
    const now = this.clock.monotonic();
    if (kills > this.guestKills) this.evidence.guestKillAt = now;
    this.guestKills = kills;
    // The kill is stored only once the computer has survived it, so that a restart before the verdict finds it again.
    if (now - (this.evidence.guestKillAt ?? now) > GUEST_DYING_MS) this.journal.note({ guestKills: kills });
  }

  private recordKill(process: ProcessRecord, { cause, memoryKill }: MemoryDeath, kills = process.kills): void {
    const killAt = this.journal.runningMs;
    this.processes.update(process, { kills, killAt, outlivedKillMs: 0, memoryKill, killCause: cause });
  }

  /** Reports a kill by the kernel. */
  private reportKernelKill(victim?: ProcessRecord, killAt = this.clock.monotonic()): MemoryDeath {
    const processId = victim?.id ?? '';
    this.noteLimit();
    // Once the cgroup is gone, so are its counts. The host would have picked a command before the first process.
    const cause = this.cgroup.sample() ? whoseMemory(this.reachedAt, killAt) : Cause.OUT_OF_MEMORY;
    if (cause === Cause.OUT_OF_MEMORY) return this.tell(outgrew(this.limit, this.largest, processId), victim);
    const peakBytes = Math.max(this.cgroup.peakBytes() ?? 0, this.highestBytes);
    return this.tell({ cause, memoryKill: describeKill(cause, this.limit, peakBytes, processId) }, victim);
  }

  private tell(death: MemoryDeath, victim?: ProcessRecord): MemoryDeath {
    const { peakBytes, limitBytes, maxSize } = death.memoryKill;
    const usage = {
      time: new Date(this.clock.now()),
      memoryBytes: peakBytes,
      memoryLimitBytes: limitBytes,
      cpus: this.usage?.cpus ?? 0,
    };
    if (maxSize) this.starvedAt = this.clock.monotonic();
    // A climb that fell between two samples crossed the thresholds all the same.
    if (peakBytes === this.limit.memoryBytes) this.warn(usage);
    this.journal.tell({
      kind: FactKind.MEMORY_EXHAUSTED,
      explanation: { ...death, message: '' },
      usage,
      turnId: victim?.turnId,
      service: victim?.service,
    });
    return death;
  }

  private warn(usage: MemoryUsage): void {
    const before = this.journal.record.warnedPercent;
    const { warnedPercent, crossed } = climb(before, usage.memoryBytes, usage.memoryLimitBytes);
    if (warnedPercent === before) return;
    this.journal.atomically(() => {
      this.journal.note({ warnedPercent });
      for (const thresholdPercent of crossed) {
        this.journal.tell({ kind: FactKind.MEMORY_WARNING, usage, thresholdPercent });
      }
    });
  }
}
