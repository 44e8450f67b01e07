import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MIB } from '../../shared/units.js';
import { BlockIndex, piecesOf } from './ranges.js';

/** So large that extents cross the index's buckets. */
const BLOCK = MIB;

/** A file is the pool's block at each offset, or undefined for a hole. */
function extentsOf(blocks) {
  const extents = [];
  blocks.forEach((block, at) => {
    if (block === undefined) return;
    if (blocks[at - 1] === block - 1) extents.at(-1).length += BLOCK;
    else extents.push({ offset: at * BLOCK, physical: block * BLOCK, length: BLOCK });
  });
  return extents;
}

async function piecesOfAll(files) {
  const index = new BlockIndex();
  const all = [];
  for (const [at, extents] of files.entries()) all.push(await piecesOf(extents, files[at - 1] ?? [], at, index));
  return all;
}

test('any files can be put together from their pieces, and only the first use of a block has no source', async () => {
  const edit = fc.record({ at: fc.nat(30), count: fc.nat(12), block: fc.option(fc.nat(60), { nil: undefined }) });
  const property = fc.asyncProperty(fc.array(fc.array(edit, { maxLength: 4 })), async (edits) => {
    const blocks = Array(42).fill(undefined);
    const files = edits.map((changes) => {
      for (const { at, count, block } of changes)
        for (let n = 0; n < count; n++) blocks[at + n] = block === undefined ? block : block + n;
      return [...blocks];
    });
    const copies = files.map(() => Array(42).fill(undefined));
    const sent = [];
    for (const [file, pieces] of (await piecesOfAll(files.map(extentsOf))).entries())
      for (const { offset, length, source } of pieces)
        for (let n = 0; n < length / BLOCK; n++) {
          const at = offset / BLOCK + n;
          copies[file][at] = source ? copies[source.file][source.offset / BLOCK + n] : files[file][at];
          if (!source) sent.push(files[file][at]);
        }
    expect(copies).toEqual(files);
    expect(sent).toEqual([...new Set(files.flat())].filter((block) => block !== undefined));
  });
  await fc.assert(property, { numRuns: 300 });
});

test('a scattered file that differs from the one before in one block is three pieces', async () => {
  const blocks = Array.from({ length: 1001 }, (_, at) => (at % 2 ? undefined : 5000 - at));
  const [, pieces] = await piecesOfAll([blocks, blocks.with(500, 9000)].map(extentsOf));
  expect(pieces).toEqual([
    { offset: 0, length: 499 * BLOCK, source: { file: 0, offset: 0 } },
    { offset: 500 * BLOCK, length: BLOCK },
    { offset: 502 * BLOCK, length: 499 * BLOCK, source: { file: 0, offset: 502 * BLOCK } },
  ]);
});
