import { constants } from 'node:os';
import {
  type Cause,
  type Explanation,
  type LostWork,
  type MemoryKill,
  type ProgramLimit,
  type Refusal,
  RefusalReason,
  type Refusals,
} from '../../shared/api.js';
import { HOST_SETS } from '../../shared/host-sets.js';
import { formatHost } from '../../shared/hosts.js';
import { formatMemory } from '../../shared/units.js';
import { english, kernelInEnglish, refusalInEnglish } from './en.js';
import { brazilianPortuguese, kernelInPortuguese, refusalInPortuguese } from './pt-br.js';
import type { KernelWords, RefusalWords, Subject } from './wording.js';

const ENGLISH = { wording: english, refusal: refusalInEnglish, kernel: kernelInEnglish };
const WORDINGS = new Map([
  ['', ENGLISH],
  ['en', ENGLISH],
  ['pt-br', { wording: brazilianPortuguese, refusal: refusalInPortuguese, kernel: kernelInPortuguese }],
]);

export function knowsLocale(locale: string): boolean {
  return WORDINGS.has(locale.toLowerCase());
}

export interface Verdict {
  cause: Cause;
  memoryKill?: MemoryKill | undefined;
  diskBytes?: number | undefined;
  programLimit?: ProgramLimit | undefined;
  lostWork?: LostWork | undefined;
  refusals?: Refusals | undefined;
  setAside?: string;
  size?: string;
}

/** Puts a verdict into words. */
export function explain(
  locale: string,
  subject: Subject,
  { cause, memoryKill, diskBytes, programLimit, lostWork, refusals, setAside, size }: Verdict,
  exitCode?: number,
): Explanation {
  const { wording } = WORDINGS.get(locale.toLowerCase()) ?? ENGLISH;
  const memory = memoryKill && {
    ...memoryKill,
    limit: formatMemory(memoryKill.limitBytes),
    byHost: byHost(memoryKill),
  };
  const signal = exitCode !== undefined && exitCode > 128 ? signalName(exitCode - 128) : undefined;
  const disk = diskBytes ? formatMemory(diskBytes) : undefined;
  const program = programLimit && { limit: formatMemory(programLimit.bytes), setting: programLimit.setting };
  const lost = lostWork && { ...lostWork, savedAt: lostWork.saveTime && utc(lostWork.saveTime) };
  const refused = refusals?.hosts.map(refusalWords);
  const message = wording({ subject, cause, exitCode, signal, memory, disk, program, lost, refused, setAside, size });
  const details = {
    ...(diskBytes && { diskBytes }),
    ...(programLimit && { programLimit }),
    ...(lostWork && { lostWork }),
    ...(refusals && { refusals }),
  };
  return { cause, memoryKill, message, ...details };
}

/** Only the sentences about what was refused, for after another message. */
export function explainRefusals(locale: string, { hosts }: Refusals): string {
  const { refusal } = WORDINGS.get(locale.toLowerCase()) ?? ENGLISH;
  return hosts.map((each) => refusal(refusalWords(each))).join(' ');
}

export function kernelWords(locale: string): KernelWords {
  return (WORDINGS.get(locale.toLowerCase()) ?? ENGLISH).kernel;
}

function refusalWords(refusal: Refusal): RefusalWords {
  const { host: name, port, reason, address } = refusal;
  const needsPort = reason === RefusalReason.NEEDS_PORT;
  const target = formatHost({ name, port: needsPort || (port !== 80 && port !== 443) ? port : 0 });
  const entry = address || (needsPort ? target : name);
  return { ...refusal, target, entry, set: [...HOST_SETS].find(([, hosts]) => hosts.includes(entry))?.[0] };
}

/** Whether the host was short of memory. A computer that reached its own limit has a peak equal to that limit. */
function byHost({ peakBytes, limitBytes, suggestedSize, maxSize, heapFull }: MemoryKill): boolean {
  return !!maxSize || (peakBytes < limitBytes && !suggestedSize && !heapFull);
}

const utc = (time: Date): string => `${new Date(time).toISOString().slice(0, 19).replace('T', ' ')} UTC`;

function signalName(signal: number): string {
  return Object.entries(constants.signals).find(([, number]) => number === signal)?.[0] ?? String(signal);
}
