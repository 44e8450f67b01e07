import fc from 'fast-check';
import { expect, test } from 'vitest';
import { collect } from '../../test/harness/wait.js';
import { changedPages, withPages } from './changes.js';

/** Three eighths of a block, so that extents end within blocks. */
const UNIT = 24 * 1024;
const BLOCK = 64 * 1024;
/** The files lie across the end of the first page. */
const START = 1020 * BLOCK;

/** For each unit of a file, how far from its offset it lies in the pool, or null for a hole. */
const anyFile = fc.array(fc.constantFrom(null, 0, 0, 0, 1), { maxLength: 30, size: 'max' });

function extentsOf(units) {
  const extents = [];
  for (const [at, shift] of units.entries()) {
    if (shift === null) continue;
    if (shift === units[at - 1]) extents.at(-1).length += UNIT;
    else extents.push({ offset: START + at * UNIT, physical: (at + shift) * UNIT, length: UNIT });
  }
  return extents;
}

test('a block has changed just if some part of it lies elsewhere, or is a hole in one file', async () => {
  const property = fc.asyncProperty(anyFile, anyFile, fc.array(fc.nat(3)), async (own, other, more) => {
    const expected = new Set();
    for (let at = 0; at < 30; at++)
      if ((own[at] ?? null) !== (other[at] ?? null))
        for (const offset of [at * UNIT, (at + 1) * UNIT - 1]) expected.add(Math.floor((START + offset) / BLOCK));
    const pages = await collect(withPages(changedPages(extentsOf(own), extentsOf(other)), more));
    expect(pages.flatMap(({ blocks }) => [...blocks])).toEqual([...expected]);
    const numbers = new Set([...more, ...[...expected].map((block) => block >> 10)]);
    expect(pages.map(({ number }) => number)).toEqual([...numbers].sort());
  });
  await fc.assert(property);
});
