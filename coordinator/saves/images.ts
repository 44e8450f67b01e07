// The images that saved disks stand on. Each is in the object store once, for all the computers that need it.
import type { Clock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import type { NodeLink } from '../nodes/node.js';
import { type JobRequest, runJob } from './jobs.js';
import { newSaveIn, type WholeImage, wholeMark } from './layout.js';
import { notSeen, type ObjectStore } from './object-store.js';

export class SavedImages {
  constructor(
    private readonly clock: Clock,
    private readonly objects: ObjectStore,
  ) {}

  /** Has the computer's node save it, unless it is there. The caller holds its folder. Returns the bytes sent. */
  async ensure(link: NodeLink, computerId: string, imageKey: string, signal: AbortSignal): Promise<number> {
    const { layout, imageLocks, bucket, keys } = this.objects;
    const folder = layout.image(imageKey);
    // A sweep that began before the folder was held may be deleting it.
    await imageLocks.exclusive(folder, () => undefined);
    if (await this.find(folder)) return 0;
    return imageLocks.exclusive(folder, async () => {
      const present = await this.objects.list(folder);
      if (this.objects.soundImageIn(present)) return 0;
      // What earlier tries left may be all that keeps this one from fitting.
      await this.objects.deleteOfImage(folder, present, this.clock.now());
      await this.objects.sweepLeftovers(folder, this.clock.now());
      const saved = keys.saved(newSaveIn(folder));
      const content = { $case: 'saveImage', value: { computerId, imageKey, saved } } as const;
      const done = await runJob(this.clock, bucket, link, { content, writes: saved.name, signal });
      const count = new Set(done.needs.get(saved.name)).size;
      await bucket.put(wholeMark(saved.name, count, done.privateImage), Buffer.alloc(0));
      if (!(await this.find(folder))) throw notSeen(bucket.url);
      return done.sentBytes;
    });
  }

  async load(link: NodeLink, imageKey: string, how: Pick<JobRequest, 'signal' | 'onProgress'>): Promise<void> {
    const { layout, bucket, keys } = this.objects;
    const folder = layout.image(imageKey);
    const found = await this.find(folder);
    if (!found)
      throw new CasuloError(
        'SAVE_DAMAGED',
        `The image that the computer stands on is missing, wholly or in part, from ${folder} in ${bucket.url}.`,
      );
    const content = { $case: 'loadImage', value: { imageKey, saved: keys.saved(found.name), computerId: '' } } as const;
    await runJob(this.clock, bucket, link, { ...how, content, readable: new Set(found.objects) });
  }

  private async find(folder: string): Promise<WholeImage | undefined> {
    return this.objects.soundImageIn(await this.objects.list(folder));
  }
}
