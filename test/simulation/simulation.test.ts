// The real coordinator and node agent, on a seeded clock, network and engine.
// SEED=123 runs that seed alone and prints its trace. SEEDS=5000 runs more than the usual number.
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from 'vitest';
import { Reports } from '../../coordinator/computers/reports.js';
import * as plan from '../../coordinator/renewal/plan.js';
import { Uplink } from '../../node-agent/uplink.js';
import { Cause } from '../../shared/api.js';
import { FAULTS } from './faults.js';
import { simulate } from './world.js';

vi.mock('node:crypto', async (original) => ({ ...(await original()), ...(await import('./chance.js')).seededCrypto }));
// The store waits one turn of the real event loop before it commits.
vi.mock('node:timers/promises', async (original) => ({ ...(await original()), setImmediate: async () => {} }));

const { SEED, SEEDS = 200 } = process.env;
const seeds = process.env.LIST ? process.env.LIST.split(',').map(Number) : SEED ? [Number(SEED)] : Array.from({ length: Number(SEEDS) }, (_, index) => index + 1);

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

const reached = new Set();

test('every invariant holds on every seed', { timeout: 60_000 + seeds.length * 1000 }, async () => {
  const failures = [];
  for (const seed of seeds) {
    const result = await run(seed);
    if (SEED) process.stdout.write(`${result.trace.join('\n')}\n`);
    for (const what of result.reached) reached.add(what);
    if (result.violation) (await import('node:fs')).writeFileSync('/tmp/sim-prof/' + seed + '.log', result.trace.join('\n')); // TEMP
    if (result.violation) failures.push(`${result.violation}. Replay: SEED=${seed} scripts/test simulation`);
  }
  expect(failures.join('\n')).toBe('');
});

describe.skipIf(SEED)('the simulation itself', () => {
  test('gives the same trace for the same seed', async () => {
    const [first, other, again] = [await run(7), await run(8), await run(7)];
    expect(again.trace).toEqual(first.trace);
    expect(other.trace).not.toEqual(first.trace);
  });

  test('reached, with those seeds, all that the invariants are about', () => {
    const turnEnds =
      'COMPLETED CANCELLED FAILED NO_SIGNAL SUPERSEDED EXPIRED CRASHED OUT_OF_MEMORY NODE_LOST REQUESTED';
    const wanted = [
      ...Object.keys(FAULTS),
      ...['call lost', 'answer lost', 'call late', 'call repeated', 'stream broken', 'commit unanswered'],
      ...turnEnds.split(' ').map((name) => `turn ended as ${Cause[name]}`),
      ...[Cause.REQUESTED, Cause.EXPIRED, Cause.NODE_LOST].map((cause) => `discarded as ${cause}`),
      ...[
        'move for a drain',
        'move for room',
        'takeover from a dead coordinator',
        'takeover from a frozen coordinator',
      ],
      ...['lost', 'returned', 'drained', 'revoked', 'removed'].map((verb) => `node.${verb}`),
      ...['node at its busy limit', 'frozen under a busy turn in an outage', 'computer.resized', 'turn.resumed'],
    ];
    expect(wanted.filter((what) => !reached.has(what))).toEqual([]);
  });

  /** Renews those that are due in another order. */
  function renewBy(order) {
    const { planRenewals } = plan;
    vi.spyOn(plan, 'planRenewals').mockImplementation((candidates, capacity, ...rest) => {
      const candidate = ({ computerId }) => candidates.find((each) => each.computerId === computerId);
      const due = planRenewals(candidates, Infinity, ...rest);
      return due.sort((a, b) => order(candidate(a), candidate(b))).slice(0, capacity);
    });
  }

  function reportNothingOnNewStreams() {
    const { speak } = Uplink.prototype;
    vi.spyOn(Uplink.prototype, 'speak').mockImplementation(async function* (session) {
      for await (const message of speak.call(this, session)) if (message.hello || message.capacity) yield message;
    });
  }

  const SABOTAGES = [
    ['touched computers renewed before busy ones', /^awake/, () => renewBy((a, b) => a.busy - b.busy)],
    ['the nearest deadline renewed last', /^awake/, () => renewBy((a, b) => b.deadline - a.deadline)],
    [
      'no reconciliation on a new stream',
      /^(settles|ends|awake)/,
      () => (reportNothingOnNewStreams(), vi.spyOn(Reports.prototype, 'refresh').mockResolvedValue()),
    ],
    ['a node that does not report everything on a new stream', /^(settles|ends|awake)/, reportNothingOnNewStreams],
    [
      'a coordinator that never asks about a computer',
      /^settles/,
      () => vi.spyOn(Reports.prototype, 'refresh').mockResolvedValue(),
    ],
  ];

  test.each(SABOTAGES)('finds %s', async (name, expected, sabotage) => {
    sabotage();
    let found;
    if (process.env.COUNT) {
      const by = {};
      for (const seed of seeds) {
        const v = (await run(seed)).violation?.split(':')[0];
        if (v) (by[v] ??= []).push(seed);
      }
      console.log(name, JSON.stringify(by));
      return;
    } // TEMP
    for (const seed of seeds) if (expected.test((found = (await run(seed)).violation ?? ''))) break;
    expect(found).toMatch(expected);
  });
});
