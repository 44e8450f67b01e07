// The limits that runtimes put on their own heaps. Left alone, Node takes half of the memory that it sees, and Java a quarter.
import { Shortage } from '../../shared/guest-protocol.js';
import { GIB, MIB } from '../../shared/units.js';
import type { OwnLimit } from '../processes/table.js';

/** Node then collects its garbage before that fills the computer, and the kernel still ends one that needs more. */
const NODE_MARGIN_BYTES = 16 * MIB;
/** Java fills its heap with garbage before it collects, so the rest of the JVM has to fit beside a full one. */
const JAVA_OPTION = '-XX:MaxRAMPercentage=80.0';
const UNITS: Record<string, number> = { '': 1, k: 1024, m: MIB, g: GIB };

export const SETTINGS: Partial<Record<Shortage, string>> = {
  [Shortage.NODE_HEAP]: '--max-old-space-size',
  [Shortage.JAVA_HEAP]: '-Xmx',
  [Shortage.ALLOCATION]: 'ulimit -v',
};

export const nodeHeapBytes = (memoryBytes: number): number => memoryBytes - NODE_MARGIN_BYTES;

/** By the variable that carries each. */
export function heapOptions(memoryBytes: number): Record<string, string> {
  return { NODE_OPTIONS: `--max-old-space-size=${nodeHeapBytes(memoryBytes) / MIB}`, JAVA_TOOL_OPTIONS: JAVA_OPTION };
}

/** The limits that a command line, or a process's variables, name. */
export function limitsIn(text: string): OwnLimit[] {
  const find = (shortage: Shortage, pattern: RegExp, usualUnit: string): OwnLimit[] =>
    [...text.matchAll(pattern)].map(([, count, unit = usualUnit]) => ({
      shortage,
      bytes: Number(count) * (UNITS[unit.toLowerCase()] ?? 0),
    }));
  return [
    ...find(Shortage.NODE_HEAP, /--max[-_]old[-_]space[-_]size=(\d{1,7})\b/g, 'm'),
    ...find(Shortage.JAVA_HEAP, /-(?:Xmx|XX:MaxHeapSize=)(\d{1,12})([kmgKMG])?\b/g, ''),
    ...find(Shortage.ALLOCATION, /(?:^|[;&({]|-c ['"])[ \t]{0,80}ulimit -[SH]?v (\d{1,12})\b/gm, 'k'),
  ].filter(({ bytes }) => bytes > 0 && Number.isSafeInteger(bytes));
}

const KEPT_LIMITS = 16;

/** Each limit once, the latest few, and not the one that Casulo gave to a command of this much memory. */
export function ownLimits(found: OwnLimit[], memoryBytes = 0): OwnLimit[] {
  const own = found.filter(
    ({ shortage, bytes }) => shortage !== Shortage.NODE_HEAP || bytes !== nodeHeapBytes(memoryBytes),
  );
  return [...new Map(own.map((limit) => [`${limit.shortage} ${limit.bytes}`, limit])).values()].slice(-KEPT_LIMITS);
}
