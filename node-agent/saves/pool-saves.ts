import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { CasuloError, errnoOf, hasReason } from '../../shared/errors.js';
import type { Saved } from '../../shared/node-protocol.js';
import { KIB } from '../../shared/units.js';
import { FLATTENED } from '../disks/docker-images.js';
import type { DiskParts } from '../disks/pool-disks.js';
import type { Transfers } from '../disks/transfers.js';
import { justDeleted, type PoolSnapshots } from '../snapshots/pool-snapshots.js';
import type { DiskRef } from '../snapshots/snapshots.js';
import { loadArchive, saveArchive } from './archives.js';
import { damaged, manifestOf } from './format.js';
import { loadDisks } from './load-disks.js';
import { Objects } from './objects.js';
import { saveDisk } from './save-disk.js';
import type { Base, Job, Saves, Written } from './saves.js';

/** format.ts says what is stored. */
export class PoolSaves implements Saves {
  constructor(
    private readonly parts: Pick<DiskParts, 'pool' | 'store'>,
    private readonly snapshots: PoolSnapshots,
    private readonly transfers: Transfers,
  ) {}

  save(from: DiskRef, to: Saved, base: Base | undefined, job: Job): Promise<Written> {
    return Objects.during(job, (objects) => {
      // A disk, unlike a snapshot, may have changed since it was saved.
      const path = base?.local?.id ? this.snapshots.find(base.local) : undefined;
      const source = this.snapshots.find(from);
      if (!source) throw justDeleted();
      return saveDisk(objects, source, to, base && { saved: base.saved, path }).catch((error: unknown) => {
        throw errnoOf(error) === 'ENOENT' ? justDeleted() : error;
      });
    });
  }

  async load(computerId: string, snapshots: { id: number; saved: Saved }[], job: Job): Promise<void> {
    const pathOf = await this.snapshots.expect(computerId);
    const disks = snapshots.map(({ id, saved }) => ({ path: pathOf(id), saved }));
    await Objects.during(job, (objects) => loadDisks(objects, disks, (data) => this.parts.pool.paced(data)));
  }

  saveImage(image: string, to: Saved, job: Job): Promise<Written & { private: boolean }> {
    return Objects.during(job, async (objects) => ({
      private: existsSync(join(this.parts.store.folderOf(image), 'root', FLATTENED)),
      ...(await saveArchive(objects, this.transfers.sendImage(image, objects.signal), to)),
    }));
  }

  loadImage(imageKey: string, from: Saved, job: Job): Promise<void> {
    return Objects.during(job, (objects) =>
      this.transfers.receiveImage(imageKey, loadArchive(objects, from), objects.signal).catch((error: unknown) => {
        throw hasReason(error, 'MOVE_FAILED') ? damaged(manifestOf(from.name), 'describes another image') : error;
      }),
    );
  }

  check(name: string, job: Job): Promise<void> {
    return Objects.during(job, async (objects) => {
      const data = randomBytes(KIB);
      await objects.put(name, data);
      // A part of it, as a restore would ask for.
      const read = await objects.get(name, { offset: 1, length: data.length - 1 }).catch((error: unknown) => {
        if (!hasReason(error, 'SAVE_DAMAGED')) throw error;
      });
      if (!read?.equals(data.subarray(1)))
        throw new CasuloError('STORE_UNAVAILABLE', `The object store did not give back ${name} as it was written.`);
    });
  }
}
