// The real coordinator and node agent, on a seeded clock, network and engine.
// SEED=123 runs that seed alone and prints its trace. SEEDS=5000 runs more than the usual number.
import { afterAll, afterEach, beforeAll, expect, test, vi } from 'vitest';
import { Cause } from '../../shared/api.js';
import { FAULTS } from './faults.js';
import { SABOTAGES } from './sabotages.js';
import { simulate } from './world.js';

vi.mock('node:crypto', async (original) => ({ ...(await original()), ...(await import('./chance.js')).seededCrypto }));
// The store waits one turn of the real event loop before it commits.
vi.mock('node:timers/promises', async (original) => ({ ...(await original()), setImmediate: async () => {} }));

const { SEED, SEEDS = 250 } = process.env;
const seeds = SEED ? [Number(SEED)] : Array.from({ length: Number(SEEDS) }, (_, index) => index + 1);
const timeout = 120_000 + seeds.length * 2000;

const TURN_ENDS =
  'HOST_DISK_FULL COMPLETED CANCELLED FAILED NO_SIGNAL SUPERSEDED EXPIRED CRASHED OUT_OF_MEMORY NODE_LOST REQUESTED';
/** What the invariants are about. They would prove nothing of a situation that no seed brings about. */
const SITUATIONS = [
  ...Object.keys(FAULTS),
  ...['call lost', 'answer lost', 'call late', 'call repeated', 'stream broken', 'commit unanswered'],
  ...TURN_ENDS.split(' ').map((name) => `turn ended as ${Cause[name]}`),
  ...[Cause.REQUESTED, Cause.EXPIRED, Cause.NODE_LOST].map((cause) => `discarded as ${cause}`),
  ...['move for a drain', 'move for room', 'takeover from a dead coordinator', 'takeover from a frozen coordinator'],
  ...['lost', 'returned', 'drained', 'revoked', 'removed'].map((verb) => `node.${verb}`),
  ...['node at its busy limit', 'frozen under a busy turn in an outage', 'computer.resized', 'turn.resumed'],
  ...['turns held back for a drain', 'migration'],
];

/** Lets vitest hear from its worker between two seeds. */
async function run(seed) {
  await new Promise(setImmediate);
  return simulate(seed);
}

// Every abort and refusal makes an error, whose stack costs more than the rest of it.
const { stackTraceLimit } = Error;
beforeAll(() => void (Error.stackTraceLimit = SEED ? stackTraceLimit : 0));
afterAll(() => void (Error.stackTraceLimit = stackTraceLimit));
afterEach(() => vi.restoreAllMocks());

test('every invariant holds on every seed', { timeout }, async () => {
  const failures = [];
  const unreached = new Set(SITUATIONS);
  for (const seed of seeds) {
    const { trace, reached, violation } = await run(seed);
    if (SEED) process.stdout.write(`${trace.join('\n')}\n`);
    for (const what of reached) unreached.delete(what);
    if (violation) failures.push(`${violation}. Replay: SEED=${seed} scripts/test simulation`);
  }
  expect(failures.join('\n')).toBe('');
  if (!SEED) expect([...unreached], 'what no seed brought about').toEqual([]);
});

test('the same seed gives the same trace, and another seed another', async () => {
  const traces = [];
  for (const seed of seeds.slice(0, 10)) traces.push((await run(seed)).trace);
  expect((await run(seeds[0] - 1)).trace).not.toEqual(traces[0]);
  // Backwards, so that nothing left over from the seed before can make the two alike.
  for (const seed of seeds.slice(0, 10).reverse()) expect((await run(seed)).trace).toEqual(traces.pop());
});

for (const [name, expected, sabotage] of SEED ? [] : SABOTAGES) {
  test(`the simulation finds ${name}`, { timeout }, async () => {
    sabotage();
    let found;
    for (const seed of seeds) if (expected.test((found = (await run(seed)).violation ?? ''))) break;
    expect(found).toMatch(expected);
  });
}
