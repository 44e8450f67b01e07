import { constants } from 'node:os';
import type { Cause, Explanation, MemoryKill, ProgramLimit } from '../../shared/api.js';
import { formatMemory } from '../../shared/units.js';
import { english } from './en.js';
import { brazilianPortuguese } from './pt-br.js';
import type { Subject } from './wording.js';

const WORDINGS = new Map([
  ['', english],
  ['en', english],
  ['pt-br', brazilianPortuguese],
]);

export function knowsLocale(locale: string): boolean {
  return WORDINGS.has(locale.toLowerCase());
}

export interface Verdict {
  cause: Cause;
  memoryKill?: MemoryKill | undefined;
  diskBytes?: number | undefined;
  programLimit?: ProgramLimit | undefined;
  setAside?: string;
  size?: string;
}

/** Puts a verdict into words. */
export function explain(
  locale: string,
  subject: Subject,
  { cause, memoryKill, diskBytes, programLimit, setAside, size }: Verdict,
  exitCode?: number,
): Explanation {
  const wording = WORDINGS.get(locale.toLowerCase()) ?? english;
  const memory = memoryKill && {
    ...memoryKill,
    limit: formatMemory(memoryKill.limitBytes),
    byHost: byHost(memoryKill),
  };
  const signal = exitCode !== undefined && exitCode > 128 ? signalName(exitCode - 128) : undefined;
  const disk = diskBytes ? formatMemory(diskBytes) : undefined;
  const program = programLimit && { limit: formatMemory(programLimit.bytes), setting: programLimit.setting };
  const message = wording({ subject, cause, exitCode, signal, memory, disk, program, setAside, size });
  return { cause, memoryKill, message, ...(diskBytes && { diskBytes }), ...(programLimit && { programLimit }) };
}

/** Whether the host was short of memory. A computer that reached its own limit has a peak equal to that limit. */
function byHost({ peakBytes, limitBytes, suggestedSize, maxSize, heapFull }: MemoryKill): boolean {
  return !!maxSize || (peakBytes < limitBytes && !suggestedSize && !heapFull);
}

function signalName(signal: number): string {
  return Object.entries(constants.signals).find(([, number]) => number === signal)?.[0] ?? String(signal);
}
