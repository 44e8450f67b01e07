// What a node that holds the keys could write, and another must refuse.
import { randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { refusal } from '../../test/harness/wait.js';
import { decryptBlock, decryptManifest, decryptPage, encryptBlock, encryptPage } from './encryption.js';
import { decodePage, decodeRoot } from './format.js';

const BLOCK = 65536;
const KEY = randomBytes(32).toString('base64');
const PAGE = [0, 0, 900, 100, KEY, 1, [[0, 900]]];
const ROOT = { version: 1, kind: 'disk', size: 2 * BLOCK, blockBytes: BLOCK, packs: [['a.0', 1000]], pages: [PAGE] };
const ENTRY = [1, 0, 0, 900, KEY, KEY];
const json = (value) => Buffer.from(JSON.stringify(value));
const rootWith = (own) => decodeRoot(json({ ...ROOT, ...own }), 'disk', 'a.m');
function pageWith(own, blockCount = 1) {
  const root = rootWith({ pages: [PAGE.with(5, blockCount)] });
  return decodePage(json({ packs: ['a.0'], blocks: [ENTRY], ...own }), root.pages.get(0), root);
}
const damage = (object) =>
  expect.objectContaining({ reason: 'SAVE_DAMAGED', message: expect.stringContaining(object) });

test('a sound root and page are read', () => {
  expect(pageWith({})).toEqual([{ number: 1, pack: 'a.0', offset: 0, length: 900, key: KEY, hash: KEY }]);
});

test.each([
  ['larger than any disk', { size: 2 ** 50 }],
  ['with other blocks', { blockBytes: 4096 }],
  ['with a page past its end', { pages: [PAGE.with(0, 1)] }],
  ['with a page twice', { pages: [PAGE, PAGE] }],
  ['with a page in no pack', { pages: [PAGE.with(1, 1)] }],
  ['with a page outside its pack', { pages: [PAGE.with(2, 901)] }],
  ['with a negative offset', { pages: [PAGE.with(2, -1)] }],
  ['with a huge page', { packs: [['a.0', 2 ** 40]], pages: [PAGE.with(3, 2 ** 30)] }],
  ['with blocks in no pack', { pages: [PAGE.with(6, [[1, 900]])] }],
  ['with a line break in a name', { packs: [['a\n.0', 1000]] }],
])('a root %s is refused', (_, own) => {
  expect(() => rootWith(own)).toThrow(damage('a.m'));
});

test('a root from a later release asks for an upgrade', () => {
  expect(() => rootWith({ version: 2, pages: {} })).toThrow('a.m is in format 2. Upgrade this node');
});

test.each([
  ["past the disk's end", { blocks: [ENTRY.with(0, 2)] }, 1],
  ['twice', { blocks: [ENTRY, ENTRY] }, 2],
  ['too few', {}, 2],
  ['in a pack that the root does not list', { packs: ['b.0'] }, 1],
  ['outside its pack', { blocks: [ENTRY.with(2, 101)] }, 1],
  ['with no hash', { blocks: [ENTRY.with(5, '')] }, 1],
])('a page with a block %s is refused', (_, own, blockCount) => {
  expect(() => pageWith(own, blockCount)).toThrow(damage('a.0'));
});

test('data that unpacks to the wrong length is refused', async () => {
  const stored = ({ parts, key }) => [Buffer.concat(parts), { key, pack: 'a.0' }];
  for (const data of [Buffer.alloc(BLOCK - 1), Buffer.alloc(BLOCK + 1), randomBytes(100), randomBytes(BLOCK + 1)])
    expect(await refusal(decryptBlock(...stored(await encryptBlock(data)), BLOCK))).toEqual(damage('a.0'));
  expect(await refusal(decryptPage(...stored(await encryptPage(Buffer.alloc(8 << 20)))))).toEqual(damage('a.0'));
});

/** A disk of 65,541 bytes, whose second block has "hello". Its key is 32 sevens. */
const VERSION_1 = {
  manifest:
    'kt6j6Vt3S2t3sDv6h1wurkaCqquRMAbZOS3bAdUjDc+GjB+IxiY5SkjtS4HDZq4mNVIBzBcuqKOlopQPgySIXx1TDDZqfNKN8PkAcJIxpvyg6b9trCEvFFz9IvX80j483z/Y1/10Yy2K27lr8DR6Wnzvpkqq918cIsWdcUes0tBVLxl3FEs8ByJmyA1xr5/DnsUnzNJw0uLmHiNS7k0O0UIoqn/9JNfTzL0wmLFSmXKoVk4qbLM8mZbPqbN6QIfTRVY=',
  pack: '6xnenXll15YkUz5oYONstBTV5ywDIFYX39aA5haUa6InMZd1qe9yzm/WFD8f2/JK2bJvl5zkp/2fttwUJpN2UrvBsSZv0YNj1xnTSjUOd9xjmKlQG4H+PiUNEA5FZ7zoxfi9Vi6TcizCHtiYldN26GMfUe+rp6t7y/W5bwiwnuLzKSBneHqsLcCwE09iXfRsShaChcaDhcHgzmkcBqTLvPDQ98S6NRf5k1Y56tWL3NBSJrU2/7yrmSWuPN0l3RNVDHfplximD8mWN126lA==',
};

test('a save in version 1 of the format can be read', async () => {
  const [manifest, pack] = [VERSION_1.manifest, VERSION_1.pack].map((text) => Buffer.from(text, 'base64'));
  const at = ({ offset, length }) => pack.subarray(offset, offset + length);
  const root = decodeRoot(await decryptManifest(manifest, { name: 'a', key: Buffer.alloc(32, 7) }), 'disk', 'a.m');
  const page = root.pages.get(0);
  const [block] = decodePage(await decryptPage(at(page), page), page, root);
  expect([root.size, block.number]).toEqual([BLOCK + 5, 1]);
  expect(`${await decryptBlock(at(block), block, BLOCK)}`).toBe('hello'.padEnd(BLOCK, '\0'));
});
