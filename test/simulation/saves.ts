// One host's `Saves`. A manifest says which pack has each file, and keeps the packs of its base, as the real one does.
import { CasuloError } from '../../shared/errors.js';

const FILES_PER_PACK = 2;
const hex = (key) => Buffer.from(key).toString('hex');
const damaged = (name) => new CasuloError('SAVE_DAMAGED', `The object ${name} is missing or damaged.`);

export function savesFor(world, pool, process) {
  const { chance, bucket } = world;
  const links = bucket?.linksFor(process);

  async function put(job, name, data) {
    await links.put(await job.link(name, 'md5'), data);
    job.signal.throwIfAborted();
  }

  async function get(job, name, key?) {
    const data = await links.get(await job.link(name));
    job.signal.throwIfAborted();
    if (!data || Buffer.isBuffer(data) || (key && data.key !== hex(key))) throw damaged(name);
    return data;
  }

  async function write(job, to, files, earlier = {}) {
    const packs = {};
    // Now and then it compacts, after which it needs less of its base.
    for (const path of files) if (earlier[path] && !chance.odds(0.1)) packs[path] = earlier[path];
    const fresh = [...files].filter((path) => !packs[path]);
    const sentBytes = fresh.length;
    for (let number = 0; fresh.length > 0; number++) {
      const paths = fresh.splice(0, FILES_PER_PACK);
      await put(job, `${to.name}.${number}`, { paths });
      for (const path of paths) packs[path] = `${to.name}.${number}`;
    }
    await put(job, `${to.name}.m`, { key: hex(to.key), packs });
    return { objects: [...new Set(Object.values(packs)), `${to.name}.m`], sentBytes };
  }

  /** `have`: the packs that this job has read already. */
  async function read(job, { name, key }, have = new Set()) {
    const { packs } = await get(job, `${name}.m`, key);
    for (const pack of Object.values(packs)) {
      if (!have.has(pack)) await get(job, pack);
      job.progress(have.add(pack).size, 0);
    }
    return new Set(Object.keys(packs));
  }

  return {
    async save({ computerId, id }, to, base, job) {
      const files = pool.disks.get(computerId)?.snapshots.get(id);
      if (!files) throw new CasuloError('UNAVAILABLE', 'The checkpoint has just been deleted or moved.');
      if (pool.pries) {
        pool.pries = false;
        const others = [...bucket.objects.keys()].filter((name) => !name.includes(computerId));
        await job.link(chance.pick(others), chance.pick(['', 'md5']));
      }
      return write(job, to, files, base && (await get(job, `${base.saved.name}.m`, base.saved.key)).packs);
    },
    async load(computerId, snapshots, job) {
      const [disk, have] = [pool.addDisk(computerId), new Set()];
      bucket.moments.loading.notify();
      const ms = pool.nextCopyMs;
      pool.nextCopyMs = 0;
      if (ms > 0) await world.invariants.copying(computerId, process.clock.sleep(ms, job.signal), ms);
      for (const { id, saved } of snapshots) disk.snapshots.set(id, await read(job, saved, have));
    },
    saveImage: async (image, to, job) => ({ ...(await write(job, to, [image])), private: false }),
    loadImage: async (_, from, job) => void (pool.hasImage = (await read(job, from)).size > 0),
    check: (name, job) => put(job, name, {}).then(() => get(job, name)),
  };
}
