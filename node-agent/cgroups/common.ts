import { spawn } from 'node:child_process';
import { mkdirSync, readdirSync, rmdirSync } from 'node:fs';
import { constants, setPriority } from 'node:os';
import { basename, join } from 'node:path';
import { errnoOf } from '../../shared/errors.js';
import type { CgroupSample, SlotSample, Spike } from './cgroup.js';
import { field, innerPidOf, move, parseCpus, pidsIn, read, unlessGone, writeSlowly } from './files.js';

const SLOT_PREFIX = 'command-';
/** A process may fork between being listed and being killed. */
const KILL_ROUNDS = 10;
const SMALL_SLOT_BYTES = 16 * 1024 * 1024;

/** The part of `Cgroup` that is the same on v1 and v2. */
export abstract class LinuxCgroup {
  /** The last two readings of each slot's high-water mark, oldest first. */
  private readonly marks = new Map<string, number[]>();

  constructor(
    protected readonly folder: string,
    private readonly guestFolder: string,
    private readonly files: {
      kills: string;
      peak: string;
      tasks: string;
      pidEvents: string;
      usage: string;
      cpus: string;
    },
  ) {}

  abstract sample(folder?: string): CgroupSample | undefined;
  protected abstract kernelBytes(folder: string): number;
  /** Whether the slot reached this high-water mark after the last call. */
  protected abstract takePeak(spike: Spike, earlierMarks: number[], slot: string): boolean;

  prepare(): Promise<void> {
    for (const pid of pidsIn(this.guestFolder)) {
      try {
        setPriority(pid, constants.priority.PRIORITY_HIGHEST);
      } catch {
        // It has ended, or the node agent may not do this. The guest then only answers later under load.
      }
    }
    return Promise.resolve();
  }

  refusedForks(): number {
    return field(read(this.files.pidEvents), 'max');
  }

  tasks(slot: string): number {
    return pidsIn(this.slotFolder(slot), this.files.tasks).length;
  }

  slotBytes(slot: string): number {
    return this.sample(this.slotFolder(slot))?.memoryBytes ?? 0;
  }

  slotSample(slot: string): SlotSample | undefined {
    const sample = this.sample(this.slotFolder(slot));
    return sample && { ...sample, kernelBytes: this.kernelBytes(this.slotFolder(slot)) };
  }

  spike(slot: string): Spike | undefined {
    const bytesIn = (file: string): number => Number(read(join(this.slotFolder(slot), file)));
    const peakBytes = bytesIn(this.files.peak);
    // v2 has a high-water mark only from Linux 5.19.
    if ((peakBytes || bytesIn(this.files.usage)) < SMALL_SLOT_BYTES) return undefined;
    const earlierMarks = this.marks.get(slot) ?? [];
    this.marks.set(slot, [...earlierMarks.slice(-1), peakBytes]);
    const spike = { markBytes: peakBytes, bytes: Math.max(0, peakBytes - bytesIn(this.files.usage)) };
    return this.takePeak(spike, earlierMarks, slot) ? spike : { markBytes: 0, bytes: 0 };
  }

  slotPeakBytes(slot: string): number {
    return Number(read(join(this.slotFolder(slot), this.files.peak)));
  }

  cpus(): { own: number[]; allowed: number[] } {
    const { cpus } = this.files;
    return { own: parseCpus(read(cpus)), allowed: parseCpus(read(join(cpus, '../..', basename(cpus)))) };
  }

  async keepTo(cpus: number[]): Promise<void> {
    await writeSlowly(join(this.files.cpus, '../cpuset.cpus'), String(cpus));
  }

  pidsOf(slot: string): number[] {
    return pidsIn(this.slotFolder(slot));
  }

  largestFirst(pids: number[]): number[] {
    const pages = new Map(pids.map((pid) => [pid, Number(read(`/proc/${pid}/statm`).split(' ')[1] ?? 0)]));
    return pids.toSorted((a, b) => (pages.get(b) ?? 0) - (pages.get(a) ?? 0));
  }

  kill(pid: number): void {
    unlessGone(() => process.kill(pid, 'SIGKILL'));
  }

  pids(): number[] {
    return [this.guestFolder, ...this.slots().map((slot) => this.slotFolder(slot))].flatMap((each) => pidsIn(each));
  }

  peakBytes(): number | undefined {
    return Number(read(join(this.folder, this.files.peak))) || undefined;
  }

  guestKills(): number {
    return field(read(join(this.guestFolder, this.files.kills)), 'oom_kill');
  }

  kills(slot: string): number {
    return field(read(join(this.slotFolder(slot), this.files.kills)), 'oom_kill');
  }

  slots(): string[] {
    const names = unlessGone(() => readdirSync(this.folder)) ?? [];
    return names.filter((name) => name.startsWith(SLOT_PREFIX)).map((name) => name.slice(SLOT_PREFIX.length));
  }

  async enter(slot: string, innerPid: number): Promise<number | undefined> {
    // Only the guest's own cgroup is searched, so a lying guest can name nothing outside its computer.
    const pid = pidsIn(this.guestFolder).findLast((candidate) => innerPidOf(candidate) === innerPid);
    if (pid === undefined) return undefined;
    unlessGone(() => mkdirSync(this.slotFolder(slot)));
    return (await move(pid, this.slotFolder(slot))) ? pid : undefined;
  }

  thrives(slot: string, first: number, child: boolean): boolean {
    const isChild = (each: number): boolean => read(`/proc/${each}/status`).includes(`\nPPid:\t${first}\n`);
    const pid = pidsIn(this.slotFolder(slot)).find((each) => (child ? isChild(each) : each === first));
    if (pid === undefined) return false;
    // A SIGKILL stays among the process's pending signals until it has been reaped.
    const pending = /^ShdPnd:\t\w*(\w{4})$/m.exec(read(`/proc/${pid}/status`))?.[1];
    return pending !== undefined && (parseInt(pending, 16) & (1 << (constants.signals.SIGKILL - 1))) === 0;
  }

  signal(slot: string, signal: number): number {
    const signalled = new Set<number>();
    for (let round = 0; round < (signal === constants.signals.SIGKILL ? KILL_ROUNDS : 1); round++) {
      const fresh = pidsIn(this.slotFolder(slot)).filter((pid) => !signalled.has(pid));
      if (fresh.length === 0) break;
      for (const pid of fresh) unlessGone(() => signalled.add(pid) && process.kill(pid, signal));
    }
    return signalled.size;
  }

  remove(slot: string): boolean {
    try {
      unlessGone(() => rmdirSync(this.slotFolder(slot)));
      this.marks.delete(slot);
      return true;
    } catch (error) {
      if (errnoOf(error) === 'EBUSY') return false;
      throw error;
    }
  }

  /** The write blocks until the swapping ends, and only a signal interrupts it, so a child process does it. */
  protected async reclaim(file: string, value: string, signal: AbortSignal): Promise<number> {
    const child = spawn('/bin/sh', ['-c', 'echo "$0" >"$1"', value, join(this.folder, file)], {
      stdio: 'ignore',
      signal,
    });
    // It fails when asked for more than there is, and when it is cut short. What is left tells the outcome.
    await new Promise((resolve) => child.on('error', resolve).on('close', resolve));
    return Number(read(join(this.folder, this.files.usage)));
  }

  protected slotFolder(slot: string): string {
    return join(this.folder, SLOT_PREFIX + slot);
  }
}
