// Finds a checkpoint in a computer's history, or says what became of it.
import { CasuloError } from './errors.js';
import { LIMITS } from './limits.js';
import { type History, Loss, type Snapshot, type Source, type Tombstone } from './node-protocol.js';

export type Key = Partial<Omit<Source, 'computerId'>>;

export interface Gone {
  message: string;
  goneAt?: number;
}

export const markBefore = (turnNumber: number): number => 2 * turnNumber;
export const markAfter = (turnNumber: number): number => 2 * turnNumber + 1;

/** On a snapshot that is in the object store under this name. It stays, so that the next save can tell what has changed. */
export const savedPin = (name: string): string => `save:${name}`;

function has({ firstMark, lastMark, restoreId }: Snapshot | Tombstone, key: Key): boolean {
  return key.mark ? firstMark <= key.mark && key.mark <= lastMark : !!key.restoreId && key.restoreId === restoreId;
}

export function snapshotAt({ snapshots }: History, key: Key): Snapshot | undefined {
  return snapshots.findLast((snapshot) => (key.pin ? snapshot.pins.includes(key.pin) : has(snapshot, key)));
}

/** Whether the disk changed from one mark to a later one, if that is known. */
export function wrote({ snapshots, tombstones }: History, from: number, to: number): boolean | undefined {
  const taken = tombstones.filter(({ loss }) => ![Loss.FAILED, Loss.POOL_FULL, Loss.ARCHIVED].includes(loss));
  const after = [...snapshots, ...taken].find((each) => has(each, { mark: to }));
  return after && !has(after, { mark: from });
}

export function deletedAt(goneAt: number, why: string): Gone {
  return { goneAt, message: `The checkpoint was deleted at ${new Date(goneAt).toISOString()}, ${why}.` };
}

/** For a checkpoint that has no snapshot. */
export function whyGone({ tombstones }: History, key: Key): Gone {
  const [oldest] = tombstones;
  const { loss = Loss.UNSPECIFIED, goneAt = 0 } = tombstones.findLast((each) => has(each, key)) ?? {};
  const neverTaken = (why: string): Gone => ({
    message: `The checkpoint that was due at ${new Date(goneAt).toISOString()} was not taken, because ${why}.`,
  });
  switch (loss) {
    case Loss.COUNT:
      return deletedAt(goneAt, "because the agent's `checkpoints` keeps only those of later turns");
    case Loss.SPACE:
      return deletedAt(goneAt, "because the computer's checkpoints held more than its disk allowance");
    case Loss.REQUESTED:
      return deletedAt(goneAt, "when the computer's history was dropped");
    case Loss.ARCHIVED:
      return deletedAt(goneAt, 'or earlier: an archived computer keeps only its latest checkpoint and its named ones');
    case Loss.POOL_FULL:
      return neverTaken("the computer's host was out of disk space");
    case Loss.FAILED:
      return neverTaken("the computer's host failed");
    case Loss.UNSPECIFIED:
    case Loss.UNRECOGNIZED:
      break;
  }
  if (oldest && tombstones.length >= LIMITS.rememberedTombstones && (key.mark ?? 0) < oldest.firstMark)
    return { message: `The checkpoint was deleted before ${new Date(oldest.goneAt).toISOString()}.` };
  return { message: "The checkpoint was lost when the computer's host failed." };
}

export function goneError({ message }: Gone): CasuloError {
  return new CasuloError('CHECKPOINT_GONE', message);
}
