// What both kinds of bucket hold to.
import { CasuloError, quoted } from '../../shared/errors.js';
import { MIB } from '../../shared/units.js';

/** No request to a store takes longer, retries included. */
export const CALL_MS = 30_000;
/** `get` holds an object in memory. */
const MOST_OBJECT_BYTES = 256 * MIB;
const MOST_CAUSE_CHARACTERS = 300;

/** Ends in time even if the work ignores its signal, as a call on a hung mount does. */
export async function inTime<T>(limitMs: number, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const abort = new AbortController();
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<never>((_, reject) => {
    timer = setTimeout(() => {
      reject(new Error(`it gave no answer in ${limitMs / 1000} s`));
      abort.abort();
    }, limitMs);
  });
  return Promise.race([late, work(abort.signal)]).finally(() => clearTimeout(timer));
}

/** The cause may be the store's own text. */
export function unavailable(url: string, action: string, cause: string): CasuloError {
  const plain = cause
    .slice(0, MOST_CAUSE_CHARACTERS)
    .replace(/\p{Cc}+/gu, ' ')
    .replace(/[.\s]+$/, '');
  return new CasuloError('STORE_UNAVAILABLE', `Cannot ${action} the object store ${url}: ${plain}.`);
}

export function checkSize(name: string, bytes: number): void {
  if (bytes > MOST_OBJECT_BYTES) throw new Error(`${quoted(name)} is larger than ${MOST_OBJECT_BYTES / MIB} MiB`);
}

/** Keeps a name below the place that --object-store names. */
export function checkedName(name: string): string {
  if (name.split('/').some((part) => ['', '.', '..'].includes(part)))
    throw new CasuloError('INVALID_ARGUMENT', `${quoted(name)} is not the name of an object.`);
  return name;
}

/** What the names in a folder start with. The top folder is the empty text. */
export function prefixOf(folder: string): string {
  return folder && `${checkedName(folder.replace(/\/$/, ''))}/`;
}
