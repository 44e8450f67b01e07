// The object store. It finishes a request whose caller has died.
import { LINK_MS } from '../../coordinator/bucket/bucket.js';
import { folderOf } from '../../coordinator/saves/layout.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError } from '../../shared/errors.js';

export const LATEST_WRITE_MS = 12_000;
export const BUCKET_MOMENTS = ['pack', 'manifest', 'record', 'loading', 'listed', 'deleted'];

const unavailable = (why) => new CasuloError('STORE_UNAVAILABLE', `Cannot use the object store: ${why}.`);

export class Bucket {
  readonly objects = new Map();
  /** All that was ever written, by name. */
  readonly written = new Map();
  /** The names of the objects that a fault has spoilt or deleted. */
  readonly damaged = new Set();
  /** Those that landed after a clock had jumped by more than a link's life. */
  readonly outOfTime = new Set();
  readonly moments = Object.fromEntries(BUCKET_MOMENTS.map((name) => [name, new Condition()]));
  down = false;
  full = false;
  slowMs = 0;
  /** The share of writes and deletions that go wrong. */
  mishapOdds = 0;
  lateWrites = 0;

  constructor(private readonly world) {}

  /** The `Bucket` of one coordinator. */
  clientFor(process) {
    const listing = (find) =>
      async function* (folder) {
        yield* await find(folder);
      };
    const below = (folder) =>
      this.ask(process, () => {
        this.moments.listed.notify();
        return [...this.objects.keys()].filter((name) => name.startsWith(`${folder}/`));
      });
    return {
      url: 'simulated://store',
      get: (name) => this.ask(process, () => this.objects.get(name)),
      put: (name, data) => this.put(process, name, data),
      delete: (names) => this.change(process, () => names.forEach((name) => this.delete(name))),
      list: listing(async (folder) => (await below(folder)).filter((name) => folderOf(name) === folder)),
      folders: listing(async (folder) => new Set((await below(folder)).map(folderOf))),
      sign: async (name, md5 = '') => ({ url: name, headers: { md5, until: `${this.world.scheduler.now + LINK_MS}` } }),
      close() {},
    };
  }

  /** What a node can do with a link. */
  linksFor(process) {
    const { world } = this;
    const nameIn = ({ url, headers }, writing) => {
      const works = !!headers.md5 === writing && world.scheduler.now <= Number(headers.until);
      world.check(works, 'keys', `the link to ${url} is not for ${writing ? 'writing' : 'reading'} now`);
      return url;
    };
    return {
      put: (link, data) => this.put(process, nameIn(link, true), data),
      get: (link) => this.ask(process, () => this.objects.get(nameIn(link, false))),
    };
  }

  damage(name, how) {
    this.damaged.add(name);
    if (how === 'missing') this.objects.delete(name);
    else this.objects.set(name, Buffer.from('spoilt'));
  }

  private put(process, name, data) {
    return this.change(process, () => {
      if (this.full) throw unavailable('it is full');
      this.objects.set(name, data);
      this.written.set(name, data);
      if (name.includes('/record.')) this.world.permits.recordWritten(name, data);
      if (this.world.truth.jumpedMs > LINK_MS) this.outOfTime.add(name);
      this.world.note('store', `wrote ${name}`);
      this.moments[name.includes('/record.') ? 'record' : name.endsWith('.m') ? 'manifest' : 'pack'].notify();
    });
  }

  private delete(name) {
    if (!this.objects.delete(name)) return;
    this.world.note('store', `deleted ${name}`);
    this.world.saved.deleted(name);
    this.moments.deleted.notify();
  }

  private async change(process, step) {
    const { world } = this;
    const { chance } = world;
    if (!chance.odds(this.mishapOdds)) return this.ask(process, step);
    const mishap = chance.pick(["store's answer lost", 'change to the store late']);
    world.reach(mishap);
    if (mishap === 'change to the store late') {
      this.lateWrites++;
      world.scheduler.after(chance.between(1, LATEST_WRITE_MS), () => (this.lateWrites--, this.full || step()));
    }
    await this.ask(process, () => mishap === "store's answer lost" && step());
    throw unavailable('it gave no answer');
  }

  private async ask(process, step) {
    const { scheduler, chance } = this.world;
    await scheduler.sleep(chance.between(1, 15 + this.slowMs));
    try {
      if (this.down) throw unavailable('it refused the connection');
      return step();
    } finally {
      await process.clock.sleep(chance.between(1, 15 + this.slowMs));
    }
  }
}
