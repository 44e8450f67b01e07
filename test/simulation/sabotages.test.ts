// The simulation itself: it repeats, and its checks can fail. In a file of its own, so that it runs beside the seeds.
import { expect, test, vi } from 'vitest';
import { SABOTAGES, STORE_SABOTAGES } from './sabotages.js';
import { run, seeds, timeout, USUAL_SEEDS } from './seeds.js';
import { PLAIN_SHAPES, STORE_SHAPES } from './shapes.js';

vi.mock('node:crypto', async (original) => ({ ...(await original()), ...(await import('./chance.js')).seededCrypto }));
// The store waits one turn of the real event loop before it commits.
vi.mock('node:timers/promises', async (original) => ({ ...(await original()), setImmediate: async () => {} }));

test('the same seed gives the same trace, and another seed another', async () => {
  const traces = [];
  for (const seed of seeds.slice(0, 10)) traces.push((await run(seed)).trace);
  expect((await run(seeds[0] - 1)).trace).not.toEqual(traces[0]);
  // Backwards, so that nothing left over from the seed before can make the two alike.
  for (const seed of seeds.slice(0, 10).reverse()) expect((await run(seed)).trace).toEqual(traces.pop());
});

const planted = [...SABOTAGES, ...STORE_SABOTAGES.map((each) => [...each, STORE_SHAPES])];
for (const [name, expected, sabotage, shapes = PLAIN_SHAPES] of seeds.length < USUAL_SEEDS ? [] : planted) {
  test(`the simulation finds ${name}`, { timeout }, async () => {
    sabotage();
    let found;
    for (const seed of seeds) if (expected.test((found = (await run(seed, shapes)).violation ?? ''))) break;
    expect(found).toMatch(expected);
  });
}
