// Has a node put a computer's snapshots in the object store, and checks that they are there.
import type { Clock } from '../../shared/clock.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import type { SaveJob } from '../../shared/node-protocol.js';
import type { NodeLink } from '../nodes/node.js';
import type { Saved, UseRow } from '../store/rows.js';
import { SavedImages } from './images.js';
import { objectsOf, runJob } from './jobs.js';
import { folderOf, MANIFEST, newSaveIn, saveOf } from './layout.js';
import { notSeen, type ObjectStore } from './object-store.js';
import { imageKeysOf, usesOf } from './shelf.js';

const IMAGE_KEY = /^[\w-]{1,128}$/;

interface Request {
  job: Omit<SaveJob, 'to' | 'known'>;
  /** The saved snapshots that it may build on, oldest first. */
  known: { name: string; uses: UseRow[] }[];
  /** Keeps a save or a folder from being swept until the result has been committed. */
  hold: (name: string) => void;
  signal: AbortSignal;
}

interface Uploaded {
  shelf: Saved['shelf'];
  uses: UseRow[];
  sentBytes: number;
}

export class Uploads {
  private readonly images: SavedImages;

  constructor(
    private readonly clock: Clock,
    private readonly objects: ObjectStore,
  ) {
    this.images = new SavedImages(clock, objects);
  }

  async upload(link: NodeLink, request: Request): Promise<Uploaded> {
    const uploaded = await this.snapshots(link, request).catch((error: unknown) => {
      // The node still has all that the store has lost.
      if (!hasReason(error, 'SAVE_DAMAGED') || request.known.length === 0) throw error;
      return this.snapshots(link, { ...request, known: [] });
    });
    for (const key of imageKeysOf(uploaded.shelf)) {
      request.hold(this.objects.layout.image(key));
      uploaded.sentBytes += await this.images.ensure(link, request.job.computerId, key, request.signal);
    }
    return uploaded;
  }

  private async snapshots(link: NodeLink, { job, known, hold, signal }: Request): Promise<Uploaded> {
    const { bucket, keys, layout } = this.objects;
    const { computerId: holderId } = job;
    const to = keys.saved(newSaveIn(layout.computer(holderId)));
    hold(to.name);
    const { shelf, needs, sentBytes } = await runJob(this.clock, bucket, link, {
      content: { $case: 'save', value: { ...job, to, known: known.map(({ name }) => keys.saved(name)) } },
      readable: objectsOf(known.flatMap(({ uses }) => uses)),
      writes: to.name,
      signal,
    });
    const history = shelf?.history;
    if (!history?.snapshots.length) throw notWhole();
    const uses = history.snapshots.flatMap(({ id, image }) => {
      const name = shelf?.names[id] ?? '';
      const objects = needs.get(name) ?? [...objectsOf(known.find((each) => each.name === name)?.uses ?? [])];
      if (!objects.includes(name + MANIFEST) || !IMAGE_KEY.test(image)) throw notWhole();
      return usesOf(holderId, name, objects, layout.image(image));
    });
    await this.requirePresent(objectsOf(uses), to.name);
    return { shelf: { mark: 0, group: '', names: {}, ...shelf, history }, uses, sentBytes };
  }

  private async requirePresent(objects: Set<string>, newSave: string): Promise<void> {
    const { bucket } = this.objects;
    const missing = new Set(objects);
    for (const folder of new Set([...objects].map((name) => folderOf(name))))
      for await (const name of bucket.list(folder)) missing.delete(name);
    const [name] = missing;
    if (!name) return;
    if (saveOf(name) !== newSave)
      throw new CasuloError('SAVE_DAMAGED', `The object ${name} is missing from ${bucket.url}.`);
    throw notSeen(bucket.url);
  }
}

const notWhole = (): CasuloError => new CasuloError('INTERNAL', "The node's account of a save is not whole.");
