import { CasuloError, messageOf } from '../../shared/errors.js';
import type { Bucket } from '../bucket/bucket.js';
import { Locks } from '../locks.js';
import type { UseRow } from '../store/rows.js';
import type { Store } from '../store/store.js';
import { Holds } from './holds.js';
import type { Keys } from './keys.js';
import { Layout } from './layout.js';
import { Marker } from './marker.js';

/** The installation's part of a bucket, and whether it can be used. */
export class ObjectStore {
  readonly layout: Layout;
  readonly marker: Marker;
  readonly holds = new Holds();
  /** By its folder, for writing or deleting an image. */
  readonly imageLocks = new Locks();
  /** Why the last probe failed. Nothing is saved or deleted meanwhile. */
  problem = '';
  /** The database is known to agree with it. */
  private adopted = false;

  constructor(
    private readonly store: Store,
    readonly bucket: Bucket,
    readonly keys: Keys,
  ) {
    this.layout = new Layout(store.installationId);
    this.marker = new Marker(store, bucket, keys, this.layout.marker);
  }

  get working(): boolean {
    return this.adopted && !this.problem;
  }

  async probe(): Promise<void> {
    try {
      const { found, ahead, other } = await this.marker.compare();
      // A first marker may have been written just before a crash.
      const unused = found?.count === 0 && !(await this.marker.isSet());
      if ((ahead && !unused) || other)
        throw new CasuloError(
          'STORE_UNAVAILABLE',
          `${this.bucket.url} does not match this database. Stop any other coordinator that uses it with a copy of the database, and restart this one, which then reads what the store holds.`,
        );
      if (!this.adopted) await this.marker.adopt(found);
      [this.adopted, this.problem] = [true, ''];
    } catch (error) {
      this.problem = messageOf(error);
    }
  }

  requireWorking(): void {
    if (!this.working)
      throw new CasuloError('STORE_UNAVAILABLE', this.problem || 'The object store has not answered yet.');
  }

  /** What a computer's saved snapshots need. None of it is deleted until `release` is called, whatever becomes of them. */
  async borrow(holderId: string): Promise<{ uses: UseRow[]; release: () => void }> {
    for (let folders: string[] = []; ;) {
      const release = this.holds.take(folders);
      const uses = await this.store.uses.of(holderId).catch((error: unknown) => {
        release();
        throw error;
      });
      if (uses.every(({ folder }) => folders.includes(folder))) return { uses, release };
      release();
      folders = [...new Set(uses.map(({ folder }) => folder))];
    }
  }

  async list(folder: string): Promise<string[]> {
    const names: string[] = [];
    for await (const name of this.bucket.list(folder)) names.push(name);
    return names;
  }
}

/** For anything that exists only with an object store. */
export function requireStore<Part>(part: Part | undefined): Part {
  if (part) return part;
  throw new CasuloError('NO_OBJECT_STORE', 'The coordinator has no object store. Start it with --object-store.');
}
