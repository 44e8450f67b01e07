// Which blocks a save writes again although they have not changed, so that old packs can be deleted.
import { posix } from 'node:path';
import { MIB } from '../../shared/units.js';
import { liveBytesOf, type Page, type Root } from './format.js';

/** What any save may spend on it. One that changes little must stay small. */
export const USUAL_BUDGET_BYTES = 2 * MIB;
/** A pack that holds less than this is tiny. One that wastes less is not worth emptying for that alone. */
const LITTLE_BYTES = MIB;
const MOST_TINY_PACKS = 8;

/** For each page to write again: how many bytes of its blocks to take out of each pack. */
export type Compaction = Map<number, Map<string, number>>;

/**
 * Empties the packs that are mostly dead, and the tiny ones once there are many, the emptiest first. Another computer's
 * packs are left alone: that one may still need them, so a copy would only add to the store. `name` is the new save's.
 */
export function planCompaction(root: Root, name: string, budgetBytes: number): Compaction {
  const own = [...liveBytesOf(root)]
    .filter(([pack]) => posix.dirname(pack) === posix.dirname(name) && !pack.startsWith(`${name}.`))
    .map(([pack, live]) => ({ pack, live, dead: (root.packs.get(pack) ?? 0) - live }));
  const manyTiny = own.filter(({ live }) => live < LITTLE_BYTES).length > MOST_TINY_PACKS;
  const chosen = own
    .filter(({ live, dead }) => dead > Math.max(live, LITTLE_BYTES) || (manyTiny && live < LITTLE_BYTES))
    .sort((a, b) => a.live - b.live);

  const users = new Map(chosen.map(({ pack }): [string, Page[]] => [pack, []]));
  for (const page of root.pages.values())
    for (const pack of new Set([page.pack, ...page.uses.keys()])) users.get(pack)?.push(page);

  const plan: Compaction = new Map();
  let left = budgetBytes;
  for (const [pack, pages] of users)
    for (const { number, length, uses } of pages) {
      if (left <= 0) return plan;
      const bytes = Math.min(left, uses.get(pack) ?? 0);
      left -= bytes + (plan.has(number) ? 0 : length);
      plan.set(number, (plan.get(number) ?? new Map<string, number>()).set(pack, bytes));
    }
  return plan;
}
