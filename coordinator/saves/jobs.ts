// Has a node carry out one job on the object store, and signs the links that it may have for that.
import type { Clock } from '../../shared/clock.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import type { Done, Link, LinkRequest, Progress, TransferRequest } from '../../shared/node-protocol.js';
import type { Bucket } from '../bucket/bucket.js';
import type { NodeLink } from '../nodes/node.js';
import type { UseRow } from '../store/rows.js';

/** A node reads a whole image for its hash before it says anything. */
const STALL_MS = 15 * 60_000;
const NAME_ENDING = /^(-\d{1,16})?(\.\w{1,16})?$/;

export interface JobRequest {
  content: TransferRequest['content'];
  /** The objects that it may read, beside those that it writes. */
  readable?: ReadonlySet<string>;
  /** The name of the save whose objects it may write. */
  writes?: string;
  onProgress?: (progress: Progress) => void;
  signal: AbortSignal;
}

/** `needs`: by the name of each thing that it saved, the objects for that. */
export type JobResult = Done & { needs: Map<string, string[]> };

export const objectsOf = (uses: UseRow[]): Set<string> =>
  new Set(uses.flatMap(({ folder, objects }) => objects.map((object) => `${folder}/${object}`)));

export async function runJob(clock: Clock, bucket: Bucket, { saves }: NodeLink, job: JobRequest): Promise<JobResult> {
  const over = new AbortController();
  const signal = AbortSignal.any([over.signal, job.signal]);
  const [links, signed] = [[] as Link[], new Condition()];
  const needs = new Map<string, string[]>();
  let heardAt = clock.monotonic();
  const stopWatching = clock.every(STALL_MS / 10, () => clock.monotonic() - heardAt > STALL_MS && over.abort());

  async function* requests(): AsyncGenerator<TransferRequest> {
    yield { content: job.content };
    while (await signed.until(() => links.length > 0, signal))
      for (const value of links.splice(0)) yield { content: { $case: 'link', value } };
  }

  async function sign({ id, name, md5 }: LinkRequest): Promise<void> {
    requireAllowed(job, name, !!md5);
    links.push({ id, ...(await bucket.sign(name, md5 || undefined)) });
    signed.notify();
  }

  try {
    for await (const { content } of saves.transfer(requests(), { signal })) {
      heardAt = clock.monotonic();
      if (content?.$case === 'done') return { ...content.value, needs };
      if (content?.$case === 'progress') job.onProgress?.(content.value);
      if (content?.$case === 'linkRequest') await sign(content.value);
      if (content?.$case !== 'needs') continue;
      const { name, objects } = content.value;
      requireAllowed(job, name, true);
      for (const object of objects) requireAllowed(job, object, false);
      needs.set(name, [...(needs.get(name) ?? []), ...objects]);
    }
    throw new CasuloError('UNAVAILABLE', "The node's work on the object store was cut short. Try again.");
  } catch (error) {
    if (!over.signal.aborted) throw error;
    throw new CasuloError('STORE_UNAVAILABLE', `The transfer stood still for ${STALL_MS / 60_000} minutes.`);
  } finally {
    stopWatching();
    over.abort();
  }
}

function requireAllowed({ writes, readable }: JobRequest, name: string, writing: boolean): void {
  if (writes && name.startsWith(writes) && NAME_ENDING.test(name.slice(writes.length))) return;
  if (!writing && readable?.has(name)) return;
  throw new CasuloError('SAVE_DAMAGED', `The object ${quoted(name)} is missing, or is no part of what was saved.`);
}
