// sharing.ts and wire.ts, on a real XFS.
import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { CHUNK_BYTES } from '../../shared/limits.js';
import { boundedDisk } from '../../test/harness/disks.js';
import { run } from '../../test/harness/programs.js';
import { collect, refusal } from '../../test/harness/wait.js';
import { readBlocks, writeBlocks } from '../disks/blocks.js';
import { extentsOf } from '../system/extents.js';
import { countFitting } from './sharing.js';
import { receiveSnapshots, sendSnapshots } from './wire.js';

const BLOCK = 4096;
const { signal } = new AbortController();
let scratch, pool, removePool;
beforeAll(async () => {
  scratch = fs.mkdtempSync(join(tmpdir(), 'casulo-test-'));
  pool = join(scratch, 'pool');
  removePool = await boundedDisk(pool, '1G', 'xfs');
  await run('/sbin/xfs_io', ['-c', `cowextsize ${BLOCK}`, pool]);
});
afterAll(async () => {
  await removePool?.();
  fs.rmSync(scratch, { recursive: true });
});

const clone = (from, to) => fs.copyFileSync(from, to, fs.constants.COPYFILE_FICLONE_FORCE);
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const sameContents = (a, b) => fs.readFileSync(a).equals(fs.readFileSync(b));
async function* stream(parts) {
  yield* parts;
}

/** Takes these steps on a new disk. Each file comes with a model of it: which write made each of its blocks. */
async function computerAfter(steps) {
  const folder = fs.mkdtempSync(join(pool, 'a computer'));
  const disk = { path: join(folder, 'disk'), blocks: [] };
  const snapshots = [];
  fs.writeFileSync(disk.path, '');
  fs.truncateSync(disk.path, 512 * BLOCK);
  for (const [number, { kind, at = 0, count = 0 }] of steps.entries()) {
    if (kind === 'write') {
      const data = createHash('shake128', { outputLength: count * BLOCK }).update(`${number}`);
      const fd = fs.openSync(disk.path, 'r+');
      fs.writeSync(fd, data.digest(), 0, count * BLOCK, at * BLOCK);
      fs.closeSync(fd);
      for (let n = 0; n < count; n++) disk.blocks[at + n] = `${number} ${n}`;
    } else if (kind === 'discard') {
      await run('fallocate', ['--punch-hole', '-o', `${at * BLOCK}`, '-l', `${count * BLOCK}`, disk.path]);
      disk.blocks.fill(undefined, at, at + count);
    } else if (kind === 'grow') fs.truncateSync(disk.path, fs.statSync(disk.path).size + count * BLOCK);
    else if (kind === 'snapshot') {
      snapshots.push({ path: join(folder, `${number}`), blocks: [...disk.blocks] });
      clone(disk.path, snapshots.at(-1).path);
    } else if (snapshots.length > 0) {
      const { path, blocks } = snapshots[at % snapshots.length];
      fs.rmSync(disk.path);
      clone(path, disk.path);
      disk.blocks = [...blocks];
    }
  }
  return { folder, disk, snapshots };
}

const anySteps = fc.array(
  fc.record({
    kind: fc.constantFrom('write', 'write', 'write', 'snapshot', 'snapshot', 'discard', 'grow', 'undo'),
    at: fc.nat(400),
    count: fc.integer({ min: 1, max: 100 }),
  }),
  { minLength: 5, maxLength: 25, size: 'max' },
);
const write = (at, count) => ({ kind: 'write', at, count });
const SNAPSHOT = { kind: 'snapshot' };
const SOME_STEPS = [write(0, 200), SNAPSHOT, write(10, 5), SNAPSHOT, write(12, 5)];
const pathsOf = (files) => files.map(({ path }) => path);

function bytesBeyond(disk, snapshots) {
  const count = (files) => new Set(files.flatMap(({ blocks }) => blocks).filter(Boolean)).size;
  return BLOCK * (count([disk, ...snapshots]) - count([disk]));
}

async function bytesInPool(paths) {
  const blocks = new Set();
  for (const path of paths)
    for (const { physical, length } of await extentsOf(path))
      for (let at = 0; at < length; at += BLOCK) blocks.add(physical + at);
  return blocks.size * BLOCK;
}

/** A new folder with the disk, as a move leaves it, and a function that receives the snapshots there. */
async function receiverFor({ folder: parent, disk, snapshots }) {
  const folder = fs.mkdtempSync(join(parent, 'received'));
  const [to, paths] = [join(folder, 'disk'), snapshots.map((_, at) => join(folder, `${at}`))];
  await writeBlocks(to, readBlocks(disk.path, signal), Infinity);
  const receive = (parts, paced = (bytes) => bytes) => receiveSnapshots(to, paths, stream(parts), paced, signal);
  return { folder, disk: to, paths, receive };
}

const send = ({ disk, snapshots }) => sendSnapshots(disk.path, pathsOf(snapshots), signal);

test('snapshots fit to the byte, in either order, and again once the disk has changed', async () => {
  const property = fc.asyncProperty(anySteps, fc.nat(), fc.boolean(), async (steps, pick, newestFirst) => {
    const { folder, disk, snapshots } = await computerAfter([...steps, SNAPSHOT]);
    if (newestFirst) snapshots.reverse();
    for (const round of [0, 1]) {
      const needs = snapshots.map((_, at) => bytesBeyond(disk, snapshots.slice(0, at + 1)));
      const exact = needs[(pick + round) % needs.length];
      for (const limit of [exact, Math.max(0, exact - 1)])
        expect(await countFitting(disk.path, pathsOf(snapshots), limit)).toBe(needs.filter((n) => n <= limit).length);
      await run('fallocate', ['--punch-hole', '-l', `${200 * BLOCK}`, disk.path]);
      disk.blocks.fill(undefined, 0, 200);
    }
    fs.rmSync(folder, { recursive: true });
  });
  await fc.assert(property, { numRuns: 15 });
});

test('a new snapshot under an old name is counted as it is', async () => {
  const { disk, snapshots } = await computerAfter(SOME_STEPS);
  const paths = pathsOf(snapshots).reverse();
  expect(await countFitting(disk.path, paths, 5 * BLOCK)).toBe(1);
  fs.rmSync(paths[1]);
  clone(disk.path, paths[1]);
  expect(await countFitting(disk.path, paths, 5 * BLOCK)).toBe(2);
});

test('any snapshots arrive as they are, and each block is sent and stored once', async () => {
  const property = fc.asyncProperty(anySteps, fc.boolean(), async (steps, newestFirst) => {
    const computer = await computerAfter(steps);
    if (newestFirst) computer.snapshots.reverse();
    const parts = await collect(send(computer));
    const { disk, paths, receive } = await receiverFor(computer);
    await receive(parts);
    for (const [at, { path }] of computer.snapshots.entries()) expect(sameContents(path, paths[at])).toBe(true);

    const distinctBytes = bytesBeyond(computer.disk, computer.snapshots);
    const lengths = parts.map(({ length }) => length);
    expect(Math.max(...lengths)).toBeLessThanOrEqual(CHUNK_BYTES + 9);
    expect(sum(lengths)).toBeLessThan(distinctBytes + BLOCK);
    expect((await bytesInPool([disk, ...paths])) - (await bytesInPool([disk]))).toBe(distinctBytes);
    fs.rmSync(computer.folder, { recursive: true });
  });
  await fc.assert(property, { numRuns: 25 });
});

test('a snapshot that is deleted while they are sent still arrives, even if it ends within a block', async () => {
  const computer = await computerAfter(SOME_STEPS);
  const [, { path }] = computer.snapshots;
  fs.truncateSync(path, 100 * BLOCK + 7);
  const contents = fs.readFileSync(path);
  const parts = [];
  for await (const part of send(computer)) {
    fs.rmSync(path, { force: true });
    parts.push(part);
  }
  const { paths, receive } = await receiverFor(computer);
  await receive(parts);
  expect(fs.readFileSync(paths[1]).equals(contents)).toBe(true);
});

test('a stream with any message lost, repeated or changed, or cut anywhere, is refused and leaves nothing', async () => {
  const computer = await computerAfter(SOME_STEPS);
  const parts = await collect(send(computer));
  const { folder, receive } = await receiverFor(computer);
  const flipped = (part, at) => part.map((byte, n) => (n === at ? byte ^ 1 : byte));
  const openBefore = fs.readdirSync('/proc/self/fd').length;
  for (const [at, part] of parts.entries())
    for (const damaged of [
      parts.slice(0, at),
      parts.toSpliced(at, 1),
      parts.toSpliced(at, 0, part),
      parts.with(at, part.subarray(0, -1)),
      ...[0, 1, part.length - 1].filter((n) => n < part.length).map((n) => parts.with(at, flipped(part, n))),
    ]) {
      expect(await refusal(receive(damaged))).toMatchObject({ reason: 'MOVE_FAILED' });
      expect(fs.readdirSync(folder)).toEqual(['disk']);
    }
  expect(fs.readdirSync('/proc/self/fd').length).toBeLessThanOrEqual(openBefore);
});

const message = (kind, ...numbers) =>
  Buffer.concat([Buffer.of(kind), ...numbers.map((n) => Buffer.from(n.toString(16).padStart(16, '0'), 'hex'))]);
const [START, FILE] = [message(0, 512 * BLOCK, 1), message(1, 1024 * BLOCK)];

test.each([
  ['another disk', [message(0, BLOCK, 1)]],
  ['are 2, and 1 were expected', [message(0, 512 * BLOCK, 2)]],
  ['larger than any disk', [START, message(1, 2 ** 50)]],
  ['outside its file', [START, FILE, message(2, 1024 * BLOCK, 1)]],
  ['too long', [START, FILE, Buffer.concat([message(2, 0), Buffer.alloc(CHUNK_BYTES + 1)])]],
  ['out of order', [START, FILE, message(2, BLOCK, 1), message(2, 0, 1)]],
  ['empty', [START, FILE, message(3, 0, 0, 0, 0)]],
  ['no earlier file has', [START, FILE, message(3, 0, BLOCK, 1, 0)]],
  ['no earlier file has', [START, FILE, message(3, 0, BLOCK, 0, 512 * BLOCK)]],
  ['do not line up', [START, FILE, message(3, 0, BLOCK, 0, 1)]],
])('a refusal says "%s"', async (words, parts) => {
  const { receive } = await receiverFor(await computerAfter([SNAPSHOT]));
  expect((await refusal(receive(parts))).message).toContain(words);
});

test('nothing is written that the pool has no room for', async () => {
  const computer = await computerAfter(SOME_STEPS);
  const { folder, receive } = await receiverFor(computer);
  async function* full(parts) {
    for await (const part of parts) yield part.length > BLOCK ? Promise.reject(new Error('no room')) : part;
  }
  await expect(receive(await collect(send(computer)), full)).rejects.toThrow('no room');
  expect(fs.readdirSync(folder)).toEqual(['disk']);
});
