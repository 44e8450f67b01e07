// The images that saved disks stand on. Each is in the object store once, for all the computers that need it.
import type { Clock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import type { NodeLink } from '../nodes/node.js';
import { type JobRequest, runJob } from './jobs.js';
import { MANIFEST, newSaveIn, PRIVATE } from './layout.js';
import type { ObjectStore } from './object-store.js';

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
      if (await this.find(folder)) return 0;
      const saved = keys.saved(newSaveIn(folder));
      const content = { $case: 'saveImage', value: { computerId, imageKey, saved } } as const;
      const { privateImage, sentBytes } = await runJob(this.clock, bucket, link, {
        content,
        writes: saved.name,
        signal,
      });
      if (privateImage) await bucket.put(`${folder}/${PRIVATE}`, Buffer.alloc(0));
      return sentBytes;
    });
  }

  async load(link: NodeLink, imageKey: string, how: Pick<JobRequest, 'signal' | 'onProgress'>): Promise<void> {
    const { layout, bucket, keys } = this.objects;
    const folder = layout.image(imageKey);
    const found = await this.find(folder);
    if (!found)
      throw new CasuloError(
        'SAVE_DAMAGED',
        `The image that the computer stands on is missing from ${folder} in ${bucket.url}.`,
      );
    const content = { $case: 'loadImage', value: { imageKey, saved: keys.saved(found.name), computerId: '' } } as const;
    await runJob(this.clock, bucket, link, { ...how, content, readable: new Set(found.objects) });
  }

  /** A manifest is written last, so an image that has one is whole. */
  private async find(folder: string): Promise<{ name: string; objects: string[] } | undefined> {
    const objects = await this.objects.list(folder);
    const manifest = objects.find((name) => name.endsWith(MANIFEST));
    return manifest ? { name: manifest.slice(0, -MANIFEST.length), objects } : undefined;
  }
}
