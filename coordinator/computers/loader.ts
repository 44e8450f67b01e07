import { Semaphore } from 'async-mutex';
import { RetrievalStep } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { Progress } from '../../shared/node-protocol.js';
import { Locks } from '../locks.js';
import type { Node, NodeLink } from '../nodes/node.js';
import { SavedImages } from '../saves/images.js';
import { objectsOf, runJob } from '../saves/jobs.js';
import type { ObjectStore } from '../saves/object-store.js';
import { imageKeysOf, namesOf } from '../saves/shelf.js';
import type { Saved } from '../store/rows.js';
import type { Computer } from './computer.js';
import type { Fleet } from './fleet.js';
import type { Run } from './worker.js';

const ANNOUNCE_MS = 10_000;

type Shelf = Saved['shelf'];

/** Has a node get a computer's files from the object store. */
export class Loader {
  private readonly images: SavedImages;
  private readonly imageLocks = new Locks();
  private readonly slots = { all: new Semaphore(LIMITS.retrievals.all), byNode: new WeakMap<Node, Semaphore>() };

  constructor(
    private readonly fleet: Fleet,
    private readonly objects: ObjectStore,
    private readonly run: Run,
  ) {
    this.images = new SavedImages(fleet.context.clock, objects);
  }

  /** Does the work when it is this computer's turn, and says meanwhile how far it is. */
  async paced(computer: Computer, target: Node, work: () => Promise<void>): Promise<void> {
    const announce = (): Promise<void> =>
      this.run(computer, (worker) =>
        worker.change((change) => void (change.computer.move && change.emit('computer.retrieving'))),
      );
    const ofNode = this.slots.byNode.get(target) ?? new Semaphore(LIMITS.retrievals.node);
    this.slots.byNode.set(target, ofNode);
    computer.retrieval = { nodeId: target.id, step: RetrievalStep.WAITING, doneBytes: 0, totalBytes: 0 };
    const stopAnnouncing = this.fleet.context.clock.every(ANNOUNCE_MS, () => {
      // Thousands may be waiting.
      if (computer.retrieval?.step !== RetrievalStep.WAITING) announce().catch(() => undefined);
    });
    try {
      await announce();
      await this.fleet.tenants.share('retrievals', computer.row.tenant, '', () =>
        ofNode.runExclusive(() => this.slots.all.runExclusive(work)),
      );
    } finally {
      stopAnnouncing();
      computer.retrieval = undefined;
    }
  }

  async loadImages(computer: Computer, target: Node, to: NodeLink, shelf: Shelf, signal: AbortSignal): Promise<void> {
    for (const imageKey of imageKeysOf(shelf)) {
      if ((await to.moves.findImage({ imageKey })).found) continue;
      const onProgress = progressOf(computer, RetrievalStep.IMAGE);
      await this.imageLocks.exclusive(`${target.id} ${imageKey}`, async () => {
        if (!(await to.moves.findImage({ imageKey })).found)
          await this.images.load(to, imageKey, { signal, onProgress });
      });
    }
  }

  /** Into the copy that the node expects. */
  async loadFiles(computer: Computer, to: NodeLink, copyId: string, shelf: Shelf, signal: AbortSignal): Promise<void> {
    const { clock, store } = this.fleet.context;
    const { bucket, keys } = this.objects;
    const computerId = computer.row.id;
    const names = namesOf(shelf);
    const uses = (await store.uses.of(computerId)).filter(({ name }) => names.includes(name));
    if (uses.length === 0) throw new CasuloError('UNAVAILABLE', 'What was saved has just changed. Try again.');
    const value = {
      computerId,
      copyId,
      shelf,
      keys: Object.fromEntries(names.map((name) => [name, keys.saved(name).key])),
    };
    const onProgress = progressOf(computer, RetrievalStep.FILES);
    await runJob(clock, bucket, to, {
      content: { $case: 'load', value },
      readable: objectsOf(uses),
      onProgress,
      signal,
    });
  }
}

function progressOf(computer: Computer, step: RetrievalStep): (progress: Progress) => void {
  const note = (progress: Progress): void => {
    computer.retrieval &&= { ...computer.retrieval, step, ...progress };
  };
  note({ doneBytes: 0, totalBytes: 0 });
  return note;
}
