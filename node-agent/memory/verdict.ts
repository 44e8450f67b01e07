// Why did it die? Docker's OOMKilled flag and exit code 137 prove nothing, so neither is consulted.
import { Cause, type MemoryKill, type Size } from '../../shared/api.js';
import { nextSizeAbove } from '../../shared/sizes.js';
import type { MemoryCause } from '../processes/table.js';

/** A build may fail long after it lost a compiler, but a failure later than this has some other cause. */
const LATEST_FAILURE_MS = 10 * 60_000;
/** A computer's death this soon after a kill for memory follows from it. */
const CONSEQUENCE_MS = 2000;
/** A guest that was killed may take this long to die, while its computer thrashes or its host's disk stands still. */
export const GUEST_DYING_MS = 15_000;
/** How far Docker's `oom` event may trail the kill that it tells of. */
const EVENT_LAG_MS = 1000;
/** A signal this long after the kill is neither that kill nor the crash of a parent that lost its child. */
export const SURVIVAL_MS = 250;

export interface CommandEnd {
  /** As a shell reports it. */
  code: number;
  /** A signal ended its first process. */
  signaled: boolean;
  /** The signals that Casulo sent it, each with the reason. */
  signalsSent: Record<number, Cause>;
  /** Set if the kernel killed for memory in its cgroup: how long its first process was seen to live on after that. */
  outlivedKillMs?: number;
  /** Whose memory ran out, if so. */
  killCause?: MemoryCause;
  /** The computer has just been refused a process, and no other command was killed for that. */
  refusedFork?: boolean;
}

export function commandVerdict(end: CommandEnd): Cause {
  const { code, signaled, signalsSent, outlivedKillMs, killCause = Cause.OUT_OF_MEMORY, refusedFork } = end;
  const sent = signalsSent[code - 128];
  if (sent) return sent;
  if (code === 0) return Cause.EXITED;
  const otherwise = refusedFork ? Cause.PROCESS_LIMIT : signaled ? Cause.SIGNALED : Cause.EXITED;
  if (outlivedKillMs === undefined) return otherwise;
  if (outlivedKillMs >= (signaled ? SURVIVAL_MS : LATEST_FAILURE_MS)) return otherwise;
  return killCause;
}

/** When each thing was last noticed, on the monotonic clock. */
export interface DeathEvidence {
  /** The kernel counted a kill in the guest's own cgroup. */
  guestKillAt?: number;
  /** It counted one in a command's cgroup. */
  commandKillAt?: number;
  oomEventAt?: number;
  /** Someone used `docker kill` or `docker stop`. */
  killEventAt?: number;
}

export function computerVerdict(evidence: DeathEvidence, now: number): Cause.OUT_OF_MEMORY | Cause.CRASHED {
  const { guestKillAt = -Infinity, commandKillAt = -Infinity } = evidence;
  const { oomEventAt = -Infinity, killEventAt = -Infinity } = evidence;
  const recent = (at: number): boolean => now - at <= CONSEQUENCE_MS;
  if (recent(killEventAt)) return Cause.CRASHED;
  if (now - guestKillAt <= GUEST_DYING_MS) return Cause.OUT_OF_MEMORY;
  // The counters go with the container. What is left is an event that no command's kill accounts for.
  return recent(oomEventAt) && commandKillAt < oomEventAt - EVENT_LAG_MS ? Cause.OUT_OF_MEMORY : Cause.CRASHED;
}

/** `reachedAt`: when the computer was last seen to have been at its own limit. */
export function whoseMemory(reachedAt: number, now: number): MemoryCause {
  return now - reachedAt <= CONSEQUENCE_MS ? Cause.OUT_OF_MEMORY : Cause.HOST_OUT_OF_MEMORY;
}

export interface MemoryDeath {
  cause: MemoryCause;
  memoryKill: MemoryKill;
}

/** For work that needed more than `size`, in a computer that was allowed to grow to `largest`. */
export function outgrew(size: Size, largest: Size, processId: string): MemoryDeath {
  const memoryKill = describeKill(Cause.OUT_OF_MEMORY, size, size.memoryBytes, processId);
  if (largest.memoryBytes <= size.memoryBytes) return { cause: Cause.OUT_OF_MEMORY, memoryKill };
  return { cause: Cause.HOST_OUT_OF_MEMORY, memoryKill: { ...memoryKill, suggestedSize: '', maxSize: largest.name } };
}

export function describeKill(cause: MemoryCause, size: Size, peakBytes: number, processId: string): MemoryKill {
  return {
    size: size.name,
    limitBytes: size.memoryBytes,
    peakBytes: cause === Cause.OUT_OF_MEMORY ? size.memoryBytes : Math.min(peakBytes, size.memoryBytes - 1),
    suggestedSize: (cause === Cause.OUT_OF_MEMORY && nextSizeAbove(size.memoryBytes)?.name) || '',
    processId,
  };
}
