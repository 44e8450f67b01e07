// Did a program that the kernel never killed give up for lack of memory? What it printed only says where to look: the
// verdict needs a limit that it is known to have had, or the kernel's word that it held that much.
import type { ProgramLimit } from '../../shared/api.js';
import { type MemoryComplaint, Shortage } from '../../shared/guest-protocol.js';
import { MIB } from '../../shared/units.js';
import type { OwnLimit } from '../processes/table.js';
import { nodeHeapBytes, SETTINGS } from './runtimes.js';

const ABORTED = 134;
/** A runtime holds nearly this much before it has run anything. */
const LEAST_PEAK_BYTES = 24 * MIB;
/** What a runtime may hold beside a full heap. */
const OVERHEAD_BYTES = 128 * MIB;
/** No runtime takes less than a quarter of the size unless it is told to. */
const LEAST_USUAL_SHARE = 0.2;
/** Node without Casulo's option takes half of the size, but no more than 2 GB on many hosts, whatever the size. */
const NODE_USUAL = { share: 0.4, mostBytes: 1900 * MIB };
const WHOLE_SHARE = 0.8;

export interface HeapEvidence {
  /** As a shell reports it. */
  code: number;
  complaint?: MemoryComplaint | undefined;
  ownLimits?: OwnLimit[];
  /** The most that the command held, by the kernel's count. */
  peakBytes?: number;
  /** The most that Casulo let it have. */
  sizeBytes: number;
}

/** `size`: the limit came from the computer's size. */
export function heapVerdict(evidence: HeapEvidence): ProgramLimit | 'size' | undefined {
  const { code, complaint, peakBytes = 0, sizeBytes } = evidence;
  if (code === 0) return undefined;
  const own = evidence.ownLimits?.filter((limit) => reached(limit, evidence)).sort((a, b) => b.bytes - a.bytes)[0];
  if (own) return { bytes: own.bytes, setting: SETTINGS[own.shortage] ?? '' };
  if (peakBytes < LEAST_PEAK_BYTES) return undefined;
  if (!complaint) return code === ABORTED && isFull(nodeHeapBytes(sizeBytes), peakBytes) ? 'size' : undefined;
  const { shortage, heapBytes } = complaint;
  if (shortage === Shortage.ALLOCATION) return undefined;
  if (!heapBytes) return peakBytes >= NODE_USUAL.share * sizeBytes ? 'size' : undefined;
  if (peakBytes < heapBytes / 2) return undefined;
  const followsSize =
    heapBytes >= WHOLE_SHARE * sizeBytes ||
    (heapBytes >= LEAST_USUAL_SHARE * sizeBytes && heapBytes < NODE_USUAL.mostBytes);
  return followsSize ? 'size' : { bytes: heapBytes, setting: SETTINGS[shortage] ?? '' };
}

function reached({ shortage, bytes }: OwnLimit, { code, complaint, peakBytes = 0, sizeBytes }: HeapEvidence): boolean {
  // One large request is refused with nothing held, and what is reserved counts as much as what is used.
  if (shortage === Shortage.ALLOCATION) return complaint?.shortage === shortage;
  if (bytes >= sizeBytes) return false;
  if (!complaint) return shortage === Shortage.NODE_HEAP && code === ABORTED && isFull(bytes, peakBytes);
  return complaint.shortage === shortage && peakBytes >= bytes / 2 && complaint.heapBytes <= bytes + OVERHEAD_BYTES;
}

function isFull(heapBytes: number, peakBytes: number): boolean {
  return peakBytes >= Math.max(heapBytes, LEAST_PEAK_BYTES) && peakBytes <= 1.25 * heapBytes + OVERHEAD_BYTES;
}
