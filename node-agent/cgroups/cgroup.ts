export interface CgroupSample {
  /** Memory that the kernel cannot drop, with what is in swap. File cache, even the active part, is left out. */
  memoryBytes: number;
  cacheBytes: number;
  /** The most that its page faults so far can have brought in. Reading and writing files adds nothing to it. */
  faultedBytes: number;
  /** The part of that which the kernel counts only for the whole host, and which so is not 0 in a new cgroup. */
  hostFaultedBytes?: number;
  /** How often a process waited for a page from disk, and how many pages of files were read back after being dropped. */
  majorFaults: number;
  /** Older kernels do not count these. */
  refaults?: number;
  cpuSeconds: number;
}

/** How high a slot has been since this was last asked. On v2 that is known only if it set a new record, and else is 0. */
export interface Spike {
  /** The kernel's high-water mark, which counts file cache and the kernel's own memory. */
  markBytes: number;
  /** How far the mark is above present use. */
  bytes: number;
}

export interface SlotSample extends CgroupSample {
  /** What the kernel holds on its behalf, such as the inodes of the files that it has touched. */
  kernelBytes: number;
}

/** What it has written to files, and the kernel has not begun, or not finished, writing out. */
export interface Unwritten {
  waitingBytes: number;
  writebackBytes: number;
}

/**
 * A running container's cgroup, with one child for each command, named by its slot.
 * It vanishes with the container at any moment, after which reads find nothing and writes do nothing.
 */
export interface Cgroup {
  /** Lets it have child cgroups, and gives the guest a higher CPU priority. Call it once the guest runs. */
  prepare(): Promise<void>;
  sample(): CgroupSample | undefined;
  /** Far cheaper than a sample. 0 once it is gone. */
  cpuSeconds(): number;
  /** The most memory that it ever held, where the kernel keeps count. */
  peakBytes(): number | undefined;
  /** Whether it has been at this limit, its own, since this was last asked. If not, a kill came from the host. */
  reached(limitBytes: number): boolean;
  /** How many forks the limit on processes has refused. */
  refusedForks(): number;
  /** How many processes and threads the slot has. */
  tasks(slot: string): number;
  slotBytes(slot: string): number;
  slotSample(slot: string): SlotSample | undefined;
  /** Undefined for a slot that has held next to nothing. */
  spike(slot: string): Spike | undefined;
  /** The most that the slot has held, file cache included: ever on v2, and on v1 in the last few samples. */
  slotPeakBytes(slot: string): number;
  unwritten(): Unwritten;
  /** The CPUs that it runs on, and those that it could be given. Both are empty where the kernel has no cpusets. */
  cpus(): { own: number[]; allowed: number[] };
  keepTo(cpus: number[]): Promise<void>;
  pidsOf(slot: string): number[];
  /** These processes, by the memory that each holds. */
  largestFirst(pids: number[]): number[];
  kill(pid: number): void;
  /** Moves a frozen computer's memory to swap, until the signal aborts. Returns how much it still holds, if the kernel can. */
  swapOut(signal: AbortSignal): Promise<number | undefined>;
  /** Call before it runs again. Forbids more swapping, which would let it exceed its memory limit. */
  stopSwapping(): void;
  /** It is there, and not frozen. */
  thawed(): boolean;
  /** All its processes. */
  pids(): number[];
  /** How many of the processes outside every slot, the guest among them, were killed for memory. */
  guestKills(): number;
  /** How many of the slot's processes were killed for memory. */
  kills(slot: string): number;
  slots(): string[];
  /** Moves a child of the guest, named as the guest sees it, into a new slot. Returns the host's id for it, if it is there. */
  enter(slot: string, innerPid: number): Promise<number | undefined>;
  /** The process, or with `child` its child, is in the slot, and neither killed nor exiting. */
  thrives(slot: string, pid: number, child: boolean): boolean;
  /** Signals all of the slot's processes. Returns how many there were. */
  signal(slot: string, signal: number): number;
  /** Removes the slot if it is empty. True once it is gone. */
  remove(slot: string): boolean;
}
