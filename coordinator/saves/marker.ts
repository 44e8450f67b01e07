// Ties an object store to a database. Both hold its id, and a count that the database raises first. So a store whose
// count is higher knows of work that the database does not, and sweeping it would destroy that work.
import { randomUUID } from 'node:crypto';
import { CasuloError } from '../../shared/errors.js';
import type { Bucket } from '../bucket/bucket.js';
import type { Store } from '../store/store.js';
import type { Keys } from './keys.js';

const STORED_AS = 'object-store';

export interface Mark {
  id: string;
  count: number;
}

/**
 * `ahead`: the database is an earlier copy of the one that wrote to it. `other`: the database last used another store,
 * so what it has as saved is not here.
 */
export interface Comparison {
  found?: Mark;
  ahead: boolean;
  other: boolean;
}

export class Marker {
  constructor(
    private readonly store: Store,
    private readonly bucket: Bucket,
    private readonly keys: Keys,
    private readonly name: string,
  ) {}

  /** Whether the database has ever used a store. */
  async isSet(): Promise<boolean> {
    return (await this.own()) !== undefined;
  }

  async compare(): Promise<Comparison> {
    const data = await this.bucket.get(this.name);
    const [own, found] = [await this.own(), data && this.keys.open<Mark>(this.name, data)];
    if (data && !found)
      throw new CasuloError(
        'STORE_UNAVAILABLE',
        `The object ${this.name} in ${this.bucket.url} is damaged, or was written with a key that this database lacks. Restore a later backup, or give --object-store another folder or prefix to start afresh.`,
      );
    if (!found && own?.url === this.bucket.url)
      throw new CasuloError(
        'STORE_UNAVAILABLE',
        `${this.bucket.url} no longer holds this installation's data. Check that it is mounted, or that the endpoint is right. If the data is gone for good, give --object-store another folder or prefix to start afresh.`,
      );
    const other = !!own && own.id !== found?.id;
    return { found, other, ahead: !!found && (found.id !== own?.id || found.count > own.count) };
  }

  /** Makes the database agree with the store, which is marked first if it is new. */
  async adopt(found: Mark | undefined): Promise<void> {
    const own = await this.own();
    const mark = found ?? { id: randomUUID(), count: 0 };
    if (!found) await this.bucket.put(this.name, this.keys.seal(this.name, mark));
    const count = Math.max(mark.count, own?.id === mark.id ? own.count : 0);
    await this.store.setValue(STORED_AS, { id: mark.id, count, url: this.bucket.url });
  }

  async advance(): Promise<void> {
    const own = await this.own();
    if (!own) return;
    const mark = { id: own.id, count: own.count + 1 };
    await this.store.setValue(STORED_AS, { ...own, ...mark });
    await this.bucket.put(this.name, this.keys.seal(this.name, mark));
  }

  private own(): Promise<(Mark & { url: string }) | undefined> {
    return this.store.value(STORED_AS);
  }
}
