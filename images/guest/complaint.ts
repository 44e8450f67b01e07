// Reads what a failed command last printed for talk of memory or disk. The node agent checks that against the kernel's figures.
import { type ExitStatus, type MemoryComplaint, Shortage } from '../../shared/guest-protocol.js';
import { MIB } from '../../shared/units.js';
import type { OutputLog } from './output-log.js';

/** Enough for a stack trace, and for what the wrappers around a program add. */
const TAIL_BYTES = 256 * 1024;
/** A refused allocation is told in common words, so they count only near the very end. */
const LAST_WORDS_BYTES = 4096;
/** An "invalid table size" or "invalid array length" is reported in the same words, and no larger heap helps those. */
const NODE_ABORT = /FATAL ERROR: (?!invalid ).{0,100}JavaScript heap out of memory/;
const NODE_COLLECTION = /\) -> (\d{1,6})\.\d \([\d.]{1,10}\) MB,/g;
const NODE_WORKER = /Worker terminated due to reaching memory limit/;
const JAVA = /OutOfMemoryError: (Java heap space|GC overhead limit exceeded)/;
const ALLOCATION =
  /MemoryError|cannot allocate|bad_alloc|out of memory|memory exhausted|memory allocation of|process OOM|could not reserve/i;
export const NO_SPACE = /no space left on device|não há espaço disponível|disk is full|enough free (disk )?space/i;

export function complaintIn(text: string): MemoryComplaint | undefined {
  const heapMib = NODE_ABORT.test(text) && [...text.matchAll(NODE_COLLECTION)].at(-1)?.[1];
  if (heapMib) return { shortage: Shortage.NODE_HEAP, heapBytes: Number(heapMib) * MIB };
  if (NODE_WORKER.test(text)) return { shortage: Shortage.NODE_HEAP, heapBytes: 0 };
  if (JAVA.test(text)) return { shortage: Shortage.JAVA_HEAP, heapBytes: 0 };
  return ALLOCATION.test(text.slice(-LAST_WORDS_BYTES)) ? { shortage: Shortage.ALLOCATION, heapBytes: 0 } : undefined;
}

export function lastComplaints(log: OutputLog): Pick<ExitStatus, 'complaint' | 'noSpace'> {
  let text = '';
  for (const from = Math.max(log.start, log.end - TAIL_BYTES); from + text.length < log.end;) {
    text += log.read(from + text.length).data.toString('latin1');
  }
  return { complaint: complaintIn(text), noSpace: NO_SPACE.test(Buffer.from(text, 'latin1').toString()) };
}
