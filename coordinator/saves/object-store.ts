import { CasuloError, messageOf } from '../../shared/errors.js';
import { type Bucket, LINK_MS } from '../bucket/bucket.js';
import { Locks } from '../locks.js';
import type { SweepRow, UseRow } from '../store/rows.js';
import type { Store } from '../store/store.js';
import { Holds } from './holds.js';
import type { Keys } from './keys.js';
import { objectsOf } from './jobs.js';
import { Layout, MANIFEST, recordNumberOf, saveOf, type WholeImage, wholeImageIn } from './layout.js';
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
  /** Saves of images whose deletion has begun. One may look whole, since a delete that was given up can still land. */
  private readonly condemned = new Set<string>();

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
      if (!this.adopted) {
        await this.marker.adopt(found);
        for (const save of await this.store.uses.condemnedSaves()) this.condemned.add(save);
      }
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
    // What is still in the database once it is held cannot have been taken for garbage.
    for (let held = new Set<string>(); ;) {
      const release = this.holds.take(held);
      const uses = await this.store.uses.of(holderId).catch((error: unknown) => {
        release();
        throw error;
      });
      const images = uses.flatMap(({ folder }) => (this.layout.isImage(folder) ? folder : []));
      const needed = [...objectsOf(uses), ...images];
      if (needed.every((name) => held.has(name))) return { uses, release };
      release();
      held = new Set(needed);
    }
  }

  /** For a folder in which a save may have left objects that nothing names. */
  sweepLeftovers(folder: string, now: number): Promise<void> {
    return this.store.commit({ uses: { added: [], dropped: [], sweeps: leftoverSweeps(folder, now) }, events: [] });
  }

  /** Records go before manifests, and those before packs, so that whatever is left of it is whole. */
  async delete(names: string[]): Promise<void> {
    if (names.length === 0) return;
    // To a coordinator that was replaced, its successor's saves look like garbage.
    await this.store.confirm();
    const rank = (name: string): number => (recordNumberOf(name) !== undefined ? 0 : name.endsWith(MANIFEST) ? 1 : 2);
    for (const at of [0, 1, 2]) {
      const some = names.filter((name) => rank(name) === at);
      if (some.length > 0) await this.bucket.delete(some);
    }
  }

  /** Of the objects in an image's folder, a save that is whole and will stay so. */
  soundImageIn(names: string[]): WholeImage | undefined {
    return wholeImageIn(names.filter((name) => !this.condemned.has(saveOf(name))));
  }

  /** The caller has the folder's lock. */
  async deleteOfImage(folder: string, names: string[], now: number): Promise<void> {
    const condemned = [...new Set(names.map(saveOf))].filter((save) => !this.condemned.has(save));
    const sweeps = [{ folder, dueAt: now + 2 * LINK_MS, condemned }];
    if (condemned.length > 0) await this.store.commit({ uses: { added: [], dropped: [], sweeps }, events: [] });
    for (const save of condemned) this.condemned.add(save);
    await this.delete(names);
  }

  async list(folder: string): Promise<string[]> {
    const names: string[] = [];
    for await (const name of this.bucket.list(folder)) names.push(name);
    return names;
  }
}

/** A write that was given up may still land: mostly within moments, and at the latest while its link works. */
export function leftoverSweeps(folder: string, now: number): SweepRow[] {
  return [0, 10_000, 60_000, 2 * LINK_MS].map((ms) => ({ folder, dueAt: now + ms }));
}

/** For anything that exists only with an object store. */
export function requireStore<Part>(part: Part | undefined): Part {
  if (part) return part;
  throw new CasuloError('NO_OBJECT_STORE', 'The coordinator has no object store. Start it with --object-store.');
}

export function notSeen(url: string): CasuloError {
  const message = `What a node wrote to ${url} is not there for the coordinator. It must be the same place on every host.`;
  return new CasuloError('STORE_UNAVAILABLE', message);
}
