// The real coordinator and node agent, on a seeded clock, network and engine.
import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Steps } from '../../node-agent/computers/steps.js';
import { Cause, RefusalReason, SandboxEnd } from '../../shared/api.js';
import { Loss } from '../../shared/node-protocol.js';
import { FAULTS } from './faults.js';
import { run, SEED, seeds, timeout, USUAL_SEEDS } from './seeds.js';
import { STORE_FAULTS } from './store-faults.js';

vi.mock('node:crypto', async (original) => ({ ...(await original()), ...(await import('./chance.js')).seededCrypto }));
// The store waits one turn of the real event loop before it commits.
vi.mock('node:timers/promises', async (original) => ({ ...(await original()), setImmediate: async () => {} }));

const TURN_ENDS =
  'HOST_DISK_FULL COMPLETED CANCELLED FAILED NO_SIGNAL SUPERSEDED EXPIRED CRASHED OUT_OF_MEMORY NODE_LOST REQUESTED';
const REFUSALS = 'NOT_LISTED NEEDS_PORT PENDING DECLINED NO_TURN TOO_MANY_QUESTIONS';
/** What the invariants are about. They would prove nothing of a situation that no seed brings about. */
const SITUATIONS = [
  ...Object.keys(FAULTS),
  ...['call lost', 'answer lost', 'call late', 'call repeated', 'stream broken', 'commit unanswered'],
  ...TURN_ENDS.split(' ').map((name) => `turn ended as ${Cause[name]}`),
  ...[Cause.REQUESTED, Cause.EXPIRED, Cause.NODE_LOST].map((cause) => `discarded as ${cause}`),
  ...['move for a drain', 'move for room', 'takeover from a dead coordinator', 'takeover from a frozen coordinator'],
  ...['lost', 'returned', 'drained', 'revoked', 'removed'].map((verb) => `node.${verb}`),
  ...['node at its busy limit', 'frozen under a busy turn in an outage', 'computer.resized', 'turn.resumed'],
  ...[
    'turns held back for a drain',
    'migration',
    'unflushed writes lost',
    'swapped out',
    'excess killed',
    'job during a move',
  ],
  ...[Cause.OUT_OF_MEMORY, Cause.HOST_OUT_OF_MEMORY, Cause.IDLE, Cause.REQUESTED].map((cause) => `resized as ${cause}`),
  ...['beforeTurn', 'afterTurn', 'beforeRestore', 'name'].map((ref) => `restore of ${ref}`),
  ...[Cause.UNDONE, Cause.RESTORED, Cause.FORKED].map((cause) => `turn told of ${cause}`),
  ...['COUNT', 'SPACE', 'REQUESTED', 'POOL_FULL', 'FAILED'].map((name) => `checkpoint gone as ${Loss[name]}`),
  ...[Cause.REQUESTED, Cause.NODE_LOST].map((cause) => `named checkpoint gone as ${cause}`),
  ...['a new fork', 'environment', 'checkpoints', 'transfer'].map((what) => `move of ${what}`),
  ...['disk left frozen', 'snapshot outlived its node agent', 'unflushed snapshot lost', 'staged copy left over'],
  ...['named checkpoint outlived its computer', 'loose pins dropped', 'changes listed', 'turn that wrote nothing'],
  ...['environment from a script', 'environment from a checkpoint', 'environment.failed', 'change during a build'],
  ...['warm environment taken', 'script ran again'],
  ...Object.keys(STORE_FAULTS),
  ...["store's answer lost", 'change to the store late', 'store.failing', 'store.working', 'restores held'],
  ...['saved', 'archived', 'retrieving', 'retrieved', 'recovered', 'expiring'].map((verb) => `computer.${verb}`),
  ...['SAVE_DAMAGED', 'UNSAVED_WORK', 'STORE_UNAVAILABLE'].map((reason) => `refused as ${reason}`),
  ...['a fork', 'a new computer', 'checkpoints', 'environment'].map((what) => `objects shared by ${what}`),
  ...['a computer', 'checkpoints'].map((what) => `retrieval of ${what}`),
  ...['finished work', 'a running turn', 'nothing promised'].map((what) => `loss of ${what}`),
  ...['loss of a computer that was never saved', `turn told of ${Cause.NODE_LOST}`, 'unsaved files kept'],
  ...['wait for a saved turn', 'save on request', 'archived computer expired'],
  ...['everything lost but the store', 'database lost'],
  ...['computer rebuilt', 'named checkpoint rebuilt'],
  ...['turn.asked', 'turn.answered', 'held connection approved', 'pause while held', 'hosts revoked', 'proxy mended'],
  ...['a restart of the node agent', 'a change of coordinator'].map((what) => `held through ${what}`),
  ...['credential used', 'credential withdrawn at once', 'answer withdrawn at once', 'traffic counted in full'],
  ...REFUSALS.split(' ').map((name) => `connection refused as ${RefusalReason[name]}`),
  ...['busy turns', 'memory'].map((what) => `tenant at its quota of ${what}`),
  ...['beginTurn', 'resumeTurn'].map((method) => `${method} refused for busy_turns`),
  ...['beginTurn', 'resizeComputer', 'writeFile', 'exec'].map((method) => `${method} refused for memory_bytes`),
  ...['beginTurn', 'forkCheckpoint', 'createCheckpoint'].map((method) => `${method} refused for stored_bytes`),
  ...['one turn id in two tenants', "another tenant's computer not found", 'list filtered by a label'],
  ...['tenant.changed', 'key.rotated', 'usage added up', 'refused as BEING_ERASED'],
  ...['a conversation', 'an agent', 'an environment', 'a tenant'].map((what) => `erasure of ${what}`),
  ...['erasure done during a fault', 'boot counted'],
  ...[SandboxEnd.DISCARD, SandboxEnd.PAUSE, SandboxEnd.STOP].map((end) => `timeout as ${end}`),
  ...['forked', 'from a checkpoint', 'asked for twice', 'rebooted', 'interrupted'].map((what) => `sandbox ${what}`),
  ...['with', 'without'].map((how) => `sandbox resumed ${how} its processes`),
  ...['running', 'paused'].map((state) => `network of a ${state} sandbox set`),
  'sandboxes listed in pages',
  ...['createSandbox', 'resumeSandbox'].map((method) => `${method} refused for busy_turns`),
  // So that a new state or step of a computer cannot be left out of the simulation.
  ...namesIn('state', /\{ is: '(\w+)'/g).map((name) => `state ${name}`),
  ...['steps', 'history-steps'].flatMap((file) => namesIn(file, /case '([\w ]+)':/g)).map((name) => `step ${name}`),
];

function namesIn(file, pattern) {
  return [...readFileSync(`node-agent/computers/${file}.ts`, 'utf8').matchAll(pattern)].map(([, name]) => name);
}

test('every invariant holds on every seed', { timeout }, async () => {
  const failures = [];
  const unreached = new Set(SITUATIONS);
  const { take } = Steps.prototype;
  onTestFinished(() => (Steps.prototype.take = take));
  Steps.prototype.take = function (step) {
    const noteState = () => unreached.delete(`state ${this.record.state.is}`);
    unreached.delete(`step ${step.do}`);
    noteState();
    const taken = take.call(this, step);
    // The same promise goes back. One more step in its chain would reorder the run, and seeds would not replay.
    taken.then(noteState, noteState);
    return taken;
  };
  for (const seed of seeds) {
    const { trace, reached, violation } = await run(seed);
    if (SEED) process.stdout.write(`${trace.join('\n')}\n`);
    for (const what of reached) unreached.delete(what);
    if (violation) failures.push(`${violation}. Replay: SEED=${seed} scripts/test simulation`);
  }
  expect(failures.join('\n')).toBe('');
  if (seeds.length >= USUAL_SEEDS) expect([...unreached], 'what no seed brought about').toEqual([]);
});
