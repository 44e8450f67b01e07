// Saves and loads, on a real XFS.
import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { GIB, KIB, MIB } from '../../shared/units.js';
import { run } from '../../test/harness/programs.js';
import { noise, SavesHost } from '../../test/harness/saves.js';
import { refusal } from '../../test/harness/wait.js';
import { digestOf } from '../disks/blocks.js';
import { FLATTENED } from '../disks/docker-images.js';
import { extentsOf, sharedBytesOf } from '../system/extents.js';

const [SECTOR, BLOCK, PAGE] = [4 * KIB, 64 * KIB, 64 * MIB];
const { signal } = new AbortController();
let host;
beforeAll(async () => (host = await SavesHost.start()));
afterAll(() => host?.stop());

async function expectToLoad(...saves) {
  const paths = await host.load(saves);
  for (const [at, { path }] of saves.entries())
    expect(await digestOf(paths[at], signal)).toEqual(await digestOf(path, signal));
  return paths;
}

function keepOnly(computer, ...saves) {
  const needed = new Set(saves.flatMap(({ objects }) => objects));
  for (const name of host.objectsOf(computer.id)) if (!needed.has(name)) fs.rmSync(host.pathOf(name));
}

const anyStep = fc.record({
  kind: fc.constantFrom(
    ...['noise', 'noise', 'text', 'zeros', 'discard', 'allocate', 'resize', 'undo'],
    ...['save', 'save', 'save by hashes', 'save with no local file'],
  ),
  // Around the edges of pages.
  offset: fc.tuple(fc.nat(3), fc.integer({ min: -60, max: 60 })).map(([p, s]) => Math.max(0, p * PAGE + s * SECTOR)),
  length: fc.oneof(
    fc.integer({ min: 1, max: 80 }).map((sectors) => sectors * SECTOR),
    fc.integer({ min: 1, max: 5000 }),
  ),
});

test('any history of a disk comes back byte for byte, from only the objects that its saves list', async () => {
  const anySteps = fc.array(anyStep, { minLength: 8, maxLength: 30, size: 'max' });
  const property = fc.asyncProperty(anySteps, fc.nat(), async (steps, pick) => {
    const computer = host.computer(2 * PAGE);
    const saves = [];
    for (const [number, { kind, offset, length }] of [...steps, { kind: 'save' }].entries()) {
      const base = saves.at(-1);
      if (kind === 'noise') computer.write(offset, noise(number, length));
      else if (kind === 'text') computer.write(offset, Buffer.alloc(length, `step ${number} `));
      else if (kind === 'zeros') computer.write(offset, Buffer.alloc(length));
      else if (kind === 'discard') await computer.discard([offset, length]);
      else if (kind === 'allocate') await run('fallocate', ['-z', '-o', `${offset}`, '-l', `${length}`, computer.disk]);
      else if (kind === 'resize') fs.truncateSync(computer.disk, offset + length);
      else if (kind === 'undo' && base) computer.becomes(saves[length % saves.length].path);
      else if (kind === 'save') saves.push(await computer.save(base));
      else if (kind === 'save by hashes') saves.push(await computer.save(base && { saved: base.saved }));
      else saves.push(await computer.save(base && { ...base, local: { ...base.local, id: 999 } }));
    }
    await expectToLoad(...(pick % 2 ? saves : saves.toReversed()));
    const kept = saves[pick % saves.length];
    keepOnly(computer, kept);
    const asked = new Set();
    await host.load([kept], host.job({ link: (name) => (asked.add(name), host.job().link(name)) }));
    expect([...asked].sort()).toEqual(kept.objects.toSorted());
    await expectToLoad(kept);
  });
  await fc.assert(property, { numRuns: 10 });
});

test('a small change to a huge disk reads and sends little, and the two share their blocks when loaded', async () => {
  const computer = host.computer(8 * KIB * GIB);
  for (let n = 0; n < 24; n++) computer.write(n * 300 * GIB, noise(n, MIB));
  const first = await computer.save();
  expect(first.sentBytes).toBe(host.bytesOf(first.objects));
  computer.write(600 * GIB + SECTOR, noise('change', SECTOR));
  let readBytes;
  const second = await computer.save(first, host.job({ progress: (done) => (readBytes = done) }));
  const byHashes = await computer.save({ saved: first.saved });
  expect(readBytes).toBe(BLOCK);
  for (const { sentBytes } of [second, byHashes]) expect(sentBytes).toBeLessThan(BLOCK + 8 * KIB);
  const same = await computer.save(second);
  expect(same.objects.filter((name) => name.startsWith(same.saved.name))).toEqual([`${same.saved.name}.m`]);

  const [, path] = await expectToLoad(first, second);
  expect(await sharedBytesOf(path, signal)).toBe(24 * MIB - BLOCK);
  const told = [];
  await host.load([first, second], host.job({ progress: (...bytes) => told.push(bytes) }));
  expect(told.at(-1)).toEqual([25 * MIB, 25 * MIB]);
});

test('a disk of more packs than are on their way at once comes back', async () => {
  const computer = host.computer(PAGE);
  computer.write(0, noise(1, 48 * MIB));
  const saved = await computer.save();
  expect(saved.objects.length).toBeGreaterThan(6);
  await expectToLoad(saved);
});

test('what was discarded is a hole when loaded', async () => {
  const computer = host.computer(PAGE);
  computer.write(0, noise(1, 4 * BLOCK));
  const first = await computer.save();
  await computer.discard([BLOCK, 3 * BLOCK]);
  const [, path] = await expectToLoad(first, await computer.save(first));
  expect(await extentsOf(path)).toMatchObject([{ offset: 0, length: BLOCK }]);
});

test('a stopped disk is saved with what is still in memory, and is never trusted as a local base', async () => {
  const computer = host.computer(PAGE);
  const local = { computerId: computer.id, image: '' };
  computer.write(0, noise(1, 4 * BLOCK));
  let base = await computer.save();
  for (const seed of [2, 3]) {
    computer.write(seed * BLOCK, noise(seed, 2 * BLOCK));
    const saved = host.saved(computer.id);
    await host.saves.save(local, saved, base, host.job());
    await expectToLoad({ saved, path: computer.disk });
    base = { saved, local };
  }
});

test('both snapshots may be deleted once a save has begun', async () => {
  const computer = host.computer(PAGE);
  computer.write(0, noise(1, MIB));
  const first = await computer.save();
  computer.write(BLOCK, noise(2, BLOCK));
  const link = (name, md5) => {
    for (const id of [1, 2]) fs.rmSync(computer.pathOf(id), { force: true });
    return host.job().link(name, md5);
  };
  await expectToLoad({ ...(await computer.save(first, host.job({ link }))), path: computer.disk });
  const late = host.saves.save(first.local, host.saved(computer.id), undefined, host.job());
  expect(await refusal(late)).toMatchObject({ reason: 'UNAVAILABLE' });
});

/** Three of every four blocks, from one MiB to another. */
const mostOf = (from, to) => Array.from({ length: 4 * (to - from) }, (_, n) => [from * MIB + 4 * n * BLOCK, 3 * BLOCK]);

test('a save that follows the deletion of most files leaves little dead, and a fork rewrites nothing', async () => {
  const [computer, fork] = [host.computer(PAGE), host.computer(PAGE)];
  computer.write(0, noise(1, 32 * MIB));
  const first = await computer.save();
  await computer.discard(...mostOf(0, 32));
  const second = await computer.save(first);
  expect(host.bytesOf(second.objects)).toBeLessThan(9 * MIB);
  fork.becomes(computer.disk);
  const forked = await fork.save(first);
  expect(forked.sentBytes).toBeLessThan(BLOCK);
  await expectToLoad(forked);
  keepOnly(computer, second);
  await expectToLoad(second);
});

test('small saves stay small, while they keep dead bytes and packs few', async () => {
  const computer = host.computer(2 * PAGE);
  computer.write(PAGE - 16 * MIB, noise(0, 32 * MIB));
  let last = await computer.save();
  for (let n = 0; n < 32; n++) {
    if (n < 8) await computer.discard(...mostOf(48 + 4 * n, 52 + 4 * n));
    computer.write(n * BLOCK, noise(n + 1, BLOCK));
    last = await computer.save(last);
    expect(last.sentBytes).toBeLessThan(2.5 * MIB);
    expect(last.objects.length).toBeLessThan(20);
    keepOnly(computer, last);
  }
  expect(host.bytesOf(last.objects)).toBeLessThan(1.5 * (8 * MIB + 32 * BLOCK));
  await expectToLoad(last);
});

test('the store holds no plain contents, and equal blocks do not look alike', async () => {
  const computer = host.computer(PAGE);
  const secret = noise('secret', BLOCK);
  computer.write(0, Buffer.concat([secret, secret, Buffer.alloc(MIB, 'a plain sentence')]));
  const { objects } = await computer.save();
  const stored = Buffer.concat(objects.map((name) => fs.readFileSync(host.pathOf(name))));
  for (const plain of [secret.subarray(0, 16), 'a plain', computer.id + '/save'])
    expect(stored.indexOf(plain)).toBe(-1);
  expect(stored.indexOf(stored.subarray(0, 16), 1)).toBe(-1);
  expect(stored.length).toBeLessThan(3 * BLOCK);
});

test('any object that is missing, cut, changed or swapped is named, and leaves no file', async () => {
  const computer = host.computer(2 * PAGE);
  computer.write(0, Buffer.concat([noise(1, BLOCK), Buffer.alloc(BLOCK, 'text')]));
  const first = await computer.save();
  computer.write(PAGE, noise(2, BLOCK));
  const second = await computer.save(first);
  const names = host.objectsOf(computer.id);
  const openBefore = fs.readdirSync('/proc/self/fd').length;
  for (const name of names) {
    const whole = fs.readFileSync(host.pathOf(name));
    const flipped = (at) => whole.map((byte, n) => (n === at ? byte ^ 1 : byte));
    for (const data of [
      undefined,
      ...[0, 5, whole.length - 1].map((length) => whole.subarray(0, length)),
      ...[0, 20, whole.length >> 1, whole.length - 1].map(flipped),
      ...names.filter((other) => other !== name).map((other) => fs.readFileSync(host.pathOf(other))),
    ]) {
      if (data) fs.writeFileSync(host.pathOf(name), data);
      else fs.rmSync(host.pathOf(name));
      const error = await refusal(host.load([first, second]));
      expect(error).toMatchObject({ reason: 'SAVE_DAMAGED', message: expect.stringContaining(name) });
      expect(fs.readdirSync(dirname(host.arriving.pathOf(1)))).toEqual([]);
    }
    fs.writeFileSync(host.pathOf(name), whole);
  }
  expect(fs.readdirSync('/proc/self/fd').length).toBeLessThanOrEqual(openBefore + 2);

  // One key serves several names, so a manifest is bound to its own.
  fs.copyFileSync(host.pathOf(`${first.saved.name}.m`), host.pathOf(`${second.saved.name}.m`));
  for (const saved of [
    { ...first.saved, name: second.saved.name },
    { ...first.saved, key: randomBytes(32) },
    host.saved(computer.id),
  ]) {
    expect(await refusal(host.load([{ saved }]))).toMatchObject({ reason: 'SAVE_DAMAGED' });
    expect(await refusal(computer.save({ saved }))).toMatchObject({ reason: 'SAVE_DAMAGED' });
  }
});

test('nothing is left of a load that the pool has no room for, or that is cancelled', async () => {
  const computer = host.computer(PAGE);
  computer.write(0, noise(1, 2 * MIB));
  const saved = await computer.save();
  const { paced } = host.pool;
  host.pool.paced = async function* (parts) {
    for await (const part of parts) yield part.length > 0 ? Promise.reject(new Error('no room')) : part;
  };
  await expect(host.load([saved]).finally(() => (host.pool.paced = paced))).rejects.toThrow('no room');
  expect(fs.readdirSync(dirname(host.arriving.pathOf(1)))).toEqual([]);

  const stop = new AbortController();
  const link = (name) => (name.endsWith('.0') && stop.abort(new Error('cancelled')), host.job().link(name));
  await expect(host.load([saved], host.job({ signal: stop.signal, link }))).rejects.toThrow('cancelled');
  expect(fs.readdirSync(dirname(host.arriving.pathOf(1)))).toEqual([]);
});

async function imageWith(files) {
  const image = randomBytes(16).toString('hex');
  await host.images.add(image, async (folder) => {
    fs.writeFileSync(join(folder, 'env'), '[]');
    for (const [name, data] of Object.entries(files)) {
      fs.mkdirSync(dirname(join(folder, 'root', name)), { recursive: true });
      fs.writeFileSync(join(folder, 'root', name), data);
    }
  });
  const [key, saved] = [await host.transfers.imageKeyOf(image), host.saved('image')];
  return { image, key, saved, ...(await host.saves.saveImage(image, saved, host.job())) };
}

test('an image arrives on another node, unless it is damaged or is another', async () => {
  const files = { 'bin/noise': noise(1, 9 * MIB), zeros: Buffer.alloc(3 * MIB), text: Buffer.alloc(MIB + 7, 'text') };
  const [plain, flattened] = [await imageWith(files), await imageWith({ [FLATTENED]: '' })];
  expect([plain.private, flattened.private]).toEqual([false, true]);
  const other = host.node();
  const expectRefusal = async (saved, words) => {
    const error = await refusal(other.saves.loadImage(plain.key, saved, host.job()));
    expect(error).toMatchObject({ reason: 'SAVE_DAMAGED', message: expect.stringContaining(words) });
    expect(await other.transfers.hasImage(plain.key)).toBe(false);
  };
  await expectRefusal(flattened.saved, 'describes another image');
  await expectRefusal((await host.computer(BLOCK).save()).saved, 'does not describe a saved image');
  const pack = host.pathOf(plain.objects[0]);
  fs.renameSync(pack, `${pack}.away`);
  await expectRefusal(plain.saved, `${plain.objects[0]} is missing`);
  fs.renameSync(`${pack}.away`, pack);

  await other.saves.loadImage(plain.key, plain.saved, host.job());
  for (const [name, data] of Object.entries(files))
    expect(fs.readFileSync(join(other.images.folderOf(plain.key), 'root', name)).equals(data)).toBe(true);
});

test('an image whose files have changed is not saved under its old key', async () => {
  const { image, key } = await imageWith({ file: 'before' });
  fs.writeFileSync(join(host.images.folderOf(image), 'root/file'), 'after');
  const saved = host.saved('changed');
  expect(await refusal(host.saves.saveImage(image, saved, host.job()))).toMatchObject({ reason: 'UNAVAILABLE' });
  expect(fs.existsSync(host.pathOf(`${saved.name}.m`))).toBe(false);

  const newKey = await host.transfers.imageKeyOf(image);
  expect(newKey).not.toBe(key);
  await host.saves.saveImage(image, saved, host.job());
  await host.node().saves.loadImage(newKey, saved, host.job());
});

test('a check fails if the store does not give back what it took', async () => {
  await host.saves.check('checks/one', host.job());
  for (const other of ['checks/one', 'checks/none']) {
    const link = (name, md5) => host.job().link(md5 ? name : other, md5);
    const error = await refusal(host.saves.check('checks/two', host.job({ link })));
    expect(error).toMatchObject({ reason: 'STORE_UNAVAILABLE', message: expect.stringContaining('checks/two') });
  }
});
