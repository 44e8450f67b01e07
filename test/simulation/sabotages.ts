// Faults put into the product on purpose, to show that the invariants can fail.
import { vi } from 'vitest';
import { Gate } from '../../coordinator/api/gate.js';
import { Bill, meteredOf } from '../../coordinator/computers/bill.js';
import { Change } from '../../coordinator/computers/change.js';
import { CheckpointHolders } from '../../coordinator/computers/holders.js';
import { Mover } from '../../coordinator/computers/mover.js';
import { QuotaShare } from '../../coordinator/computers/quota-share.js';
import { Registry } from '../../coordinator/computers/registry.js';
import { Worker } from '../../coordinator/computers/worker.js';
import { Workers } from '../../coordinator/computers/workers.js';
import { Steps as ErasureSteps } from '../../coordinator/erasure/steps.js';
import * as plan from '../../coordinator/renewal/plan.js';
import { Sandboxes } from '../../coordinator/sandboxes/sandboxes.js';
import * as jobs from '../../coordinator/saves/jobs.js';
import * as progress from '../../coordinator/saves/progress.js';
import { Rebuild } from '../../coordinator/saves/rebuild.js';
import { UsageRows } from '../../coordinator/store/usage.js';
import { Uses } from '../../coordinator/store/uses.js';
import { Vault } from '../../coordinator/store/vault.js';
import { Tenant } from '../../coordinator/tenants/tenant.js';
import { Fence } from '../../node-agent/computers/fence.js';
import { Steps } from '../../node-agent/computers/steps.js';
import { Commands } from '../../node-agent/boot/commands.js';
import { Keeper } from '../../node-agent/history/keeper.js';
import { Uplink } from '../../node-agent/uplink.js';
import { GIB } from '../../shared/units.js';
import { PEAK_HOUR, PLAIN_SHAPES, SHAPES, STORE_SHAPES } from './shapes.js';

const BUSY = [{ ...PEAK_HOUR, store: false }];
const ONLINE = PLAIN_SHAPES.map((shape) => ({ ...shape, online: true }));
const SANDBOXED = PLAIN_SHAPES.map((shape) => ({ ...shape, sandboxed: true }));
const PRYING = STORE_SHAPES.map((shape) => ({ ...shape, firstFaults: ["a node that asks for another's object"] }));
const COMPETING = SHAPES.filter(({ tenants, erases }) => tenants && !erases).map((shape) => ({
  ...shape,
  store: false,
}));
const heldTo = (quota) => [{ ...COMPETING[0], quotas: { memoryBytes: 0, busyTurns: 0, storedBytes: 0, ...quota } }];
const RESTARTING = COMPETING.map((shape) => ({ ...shape, firstFaults: ['coordinator crash'] }));
const ERASING = SHAPES.filter(({ erases }) => erases).map((shape) => ({ ...shape, store: true }));

/** Each has a name, the violation that it must lead to, the function that puts it in, and perhaps the shapes to try. */
export const SABOTAGES = [
  ['touched computers renewed before busy ones', /^awake/, () => renewBy((a, b) => a.busy - b.busy), BUSY],
  ['the nearest deadline renewed last', /^awake/, () => renewBy((a, b) => b.deadline - a.deadline), BUSY],
  ['a new stream that reconciles nothing', /^settles: \w+ is COMPUTER_STATE/, dropReconciliation],
  ['a made-up turn that renews its computer', /keeps itself awake/, renewAtEveryRelease],
  ['a record that is not flushed', /^files/, flushNoBoot],
  ['a lock held across a move', /^no long lock/, copyUnderLock],
  [
    'writes that do not wait for a checkpoint',
    /^checkpoints/,
    () => vi.spyOn(Keeper.prototype, 'writable').mockResolvedValue(),
  ],
  [
    'named checkpoints that go with their computer',
    /^named/,
    () => vi.spyOn(CheckpointHolders.prototype, 'rehouse').mockResolvedValue(),
  ],
  [
    'a withdrawal that is left to upkeep',
    /^permits: .* after its end/,
    () => stub(Workers, 'sendPermits', async () => {}),
    ONLINE,
  ],
  ['a turn that ends before its traffic is in', /^traffic/, () => stub(Worker, 'measure', async () => {}), ONLINE],
  ['a turn that counts only once it has begun', /^quotas: .* busy turns/, countNoClaims, heldTo({ busyTurns: 1 })],
  [
    'a computer that wakes without room in its quota',
    /^quotas: .* works on/,
    () => stub(Tenant, 'requireMemory', () => {}),
    heldTo({ memoryBytes: 2 * GIB }),
  ],
  [
    'copies that are made without room in the quota',
    /^quotas: .* store/,
    () => stub(Tenant, 'requireStorage', () => {}),
    heldTo({ storedBytes: GIB / 2 }),
  ],
  [
    'stored bytes that a restart forgets',
    /^quotas: .* is counted as/,
    () => stub(UsageRows, 'storedByTenant', async () => new Map()),
    RESTARTING,
  ],
  [
    "a gate that does not look at a computer's tenant",
    /^tenants/,
    () => stub(Gate, 'confine', (_, handlers) => handlers),
    COMPETING,
  ],
  ['time that is charged twice', /^usage: the seconds/, keepMeterMark],
  ['an erasure that leaves rows', /^erased: .* a row of/, () => stub(ErasureSteps, 'rows', async () => {}), ERASING],
  [
    'an erasure that leaves events',
    /^erased: .* the event/,
    () => stub(ErasureSteps, 'events', async () => {}),
    ERASING,
  ],
  [
    'an erasure that does not wait for a node',
    /^erased: .* on node/,
    () => stub(ErasureSteps, 'erase', async () => []),
    ERASING,
  ],
  [
    'an erasure that does not wait for the store',
    /^erased: .*\/computers\//,
    () => stub(ErasureSteps, 'savedData', async () => {}),
    ERASING,
  ],
  [
    'secrets that are stored in clear',
    /^secrets: .* in clear/,
    () => stub(Vault, 'seal', (_, row) => JSON.stringify(row)),
  ],
  ['a boot that is not charged', /^usage: the boot/, chargeNoBoot],
  ['a timeout that comes early', /^sandboxes: .* timed out before/, halveTimeouts, SANDBOXED],
  [
    'a stop that only hibernates',
    /^sandboxes: the processes/,
    () => stub(Worker, 'stopIdle', async () => {}),
    SANDBOXED,
  ],
  [
    'a new network that is not kept',
    /^sandboxes: .* runs with/,
    () => stub(Sandboxes, 'setNetwork', async () => {}),
    SANDBOXED,
  ],
];

/** These need an object store. */
export const STORE_SABOTAGES = [
  ['a sweep that forgets what others need', /^saved: .* was deleted/, () => stub(Uses, 'in', async function* () {})],
  ['a save that claims the turns which ended during it', /^saved: .* reported saved/, claimLaterTurns],
  ['a write outside turns that is not noted', /^told/, () => stub(Workers, 'noteChange', async () => {})],
  ['a loss that leaves out its finished turns', /^told: .* is told/, hideFinishedTurns],
  ['a node that never freezes its computers', /^one writer: .* runs on/, () => stub(Fence, 'set', () => {})],
  [
    'unsaved files that are not kept',
    /^one writer: the unsaved/,
    () => stub(CheckpointHolders, 'rescue', async () => {}),
  ],
  ['a link to whatever a node asks for', /^keys/, signAnyRead, PRYING],
  ['an expiry that is not announced', /^warned/, withholdWarnings],
  ['archived computers that stay in memory', /^settles: .* is in memory/, () => stub(Registry, 'forget', () => {})],
  ['a store that is never swept', /^settles: the store keeps/, () => stub(Uses, 'dueSweeps', async () => [])],
  ['a rebuild that reads no records', /^rebuilt/, () => stub(Rebuild, 'readRecords', async () => {})],
];

function stub({ prototype }, method, instead) {
  vi.spyOn(prototype, method).mockImplementation(instead);
}

function countNoClaims() {
  const { admit } = QuotaShare.prototype;
  stub(QuotaShare, 'admit', function (run) {
    this.require(run);
    return admit.call(this, { ...run, turn: false });
  });
}

function keepMeterMark() {
  const { running } = Bill.prototype;
  stub(Bill, 'running', function (row, ...rest) {
    return { ...running.call(this, row, ...rest), runningSeconds: meteredOf(row).runningSeconds };
  });
}

function halveTimeouts() {
  const { openSandbox } = Change.prototype;
  stub(Change, 'openSandbox', function (actor, timeoutMs) {
    openSandbox.call(this, actor, timeoutMs && timeoutMs / 2);
  });
}

function chargeNoBoot() {
  const { markBooted } = Steps.prototype;
  stub(Steps, 'markBooted', function () {
    markBooted.call(this, 0);
  });
}

function claimLaterTurns() {
  const { saved } = Change.prototype;
  stub(Change, 'saved', function (state, ...rest) {
    const { ended, lastTurnId } = progress.progressOf(this.computer);
    saved.call(this, { ...state, covers: { ...state.covers, ended, lastTurnId } }, ...rest);
  });
}

function hideFinishedTurns() {
  const { lostWorkOf } = progress;
  vi.spyOn(progress, 'lostWorkOf').mockImplementation((row) => ({ ...lostWorkOf(row), finishedTurns: 0 }));
}

function signAnyRead() {
  const { runJob } = jobs;
  vi.spyOn(jobs, 'runJob').mockImplementation((clock, bucket, link, job) =>
    runJob(clock, bucket, link, { ...job, readable: { has: () => true } }),
  );
}

function withholdWarnings() {
  const { emit } = Change.prototype;
  stub(Change, 'emit', function (type, details) {
    if (type !== 'computer.expiring') emit.call(this, type, details);
  });
}

/** Renews those that are due in another order. */
function renewBy(order) {
  const { planRenewals } = plan;
  vi.spyOn(plan, 'planRenewals').mockImplementation((candidates, capacity, ...rest) => {
    const candidate = ({ computerId }) => candidates.find((each) => each.computerId === computerId);
    const due = planRenewals(candidates, Infinity, ...rest);
    return due.sort((a, b) => order(candidate(a), candidate(b))).slice(0, capacity);
  });
}

/** Either half makes up for the other: the node reports everything, and the coordinator asks about what it left out. */
function dropReconciliation() {
  const { speak } = Uplink.prototype;
  vi.spyOn(Uplink.prototype, 'speak').mockImplementation(async function* (session) {
    for await (const message of speak.call(this, session)) if (message.hello || message.capacity) yield message;
  });
  vi.spyOn(Worker.prototype, 'refresh').mockResolvedValue();
}

function renewAtEveryRelease() {
  const { releaseTurn } = Commands.prototype;
  vi.spyOn(Commands.prototype, 'releaseTurn').mockImplementation(function (request) {
    this.boots.renew({ by: 'end of turn' });
    return releaseTurn.call(this, request);
  });
}

/** Leaves out the flush after a boot, and no other. */
function flushNoBoot() {
  const { markBooted } = Steps.prototype;
  vi.spyOn(Steps.prototype, 'markBooted').mockImplementation(function (bootMs) {
    const skipped = vi.spyOn(this.host.store, 'flush').mockReturnValue();
    markBooted.call(this, bootMs);
    skipped.mockRestore();
  });
}

function copyUnderLock() {
  const { copy } = Mover.prototype;
  vi.spyOn(Mover.prototype, 'copy').mockImplementation(function (from, to, first, signal) {
    const computer = this.fleet.registry.find(first.computerId);
    const work = () => copy.call(this, from, to, first, signal);
    return computer ? this.run(computer, work) : work();
  });
}
