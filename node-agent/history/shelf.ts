// Which of a computer's snapshots go to the object store, and the pins that keep them meanwhile. Pure.
import { savedPin } from '../../shared/history.js';
import type { History, SaveJob, Snapshot } from '../../shared/node-protocol.js';

/** On the snapshot that a save takes for the computer's disk, and on the others that go with it. */
export const HEAD_PIN = savedPin('head');
export const SAVING_PIN = savedPin('under way');

export const isSavePin = (pin: string): boolean => pin.startsWith(savedPin(''));

/** Oldest first, so the head is last. */
export function toShelve({ snapshots }: History, job: Pick<SaveJob, 'pins' | 'everything'>): Snapshot[] {
  const upToHead = snapshots.slice(0, snapshots.findLastIndex(({ pins }) => pins.includes(HEAD_PIN)) + 1);
  if (job.everything) return upToHead;
  const latest = [upToHead.at(-1), upToHead.findLast(({ firstMark }) => firstMark > 0)];
  return upToHead.filter((each) => latest.includes(each) || each.pins.some((pin) => job.pins.includes(pin)));
}
