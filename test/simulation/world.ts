// One seed's run: set up a fleet, work it under faults, let it come to rest, and judge it.
import { ComputerState } from '../../shared/api.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import { GIB } from '../../shared/units.js';
import { Broker } from './broker.js';
import { Bucket } from './bucket.js';
import { Builds } from './builds.js';
import { Caller } from './caller.js';
import { Chance, seedIds } from './chance.js';
import { Checkpoints } from './checkpoints.js';
import { Connections } from './connections.js';
import { Coordinator } from './coordinator.js';
import { Database } from './database.js';
import { rebuildAfterDisaster } from './disaster.js';
import { asCustomer } from './customer.js';
import { Erasures } from './erasures.js';
import { Faults } from './faults.js';
import { Invariants } from './invariants.js';
import { Losses } from './losses.js';
import { LATEST_DELIVERY_MS, Network } from './network.js';
import { Host } from './node.js';
import { OnlineConversation } from './online.js';
import { Permits } from './permits.js';
import { qualified } from './names.js';
import { Quotas } from './quotas.js';
import { Secrets } from './secrets.js';
import { Tenants } from './tenants.js';
import { checkUsage } from './usage.js';
import { keepDraining, RevisedConversation } from './revisions.js';
import { SANDBOX_HABITS, SandboxUser } from './sandbox-user.js';
import { Sandboxes } from './sandboxes.js';
import { Saved } from './saved.js';
import { Scheduler } from './scheduler.js';
import { checkStory, unsettled } from './settled.js';
import { HABITS, SAVING_HABITS, SHAPES } from './shapes.js';
import { Truth } from './truth.js';
import { deleteEverything } from './wipe.js';
import { ASKING, KEEP_FILES, keepChangingAgent, keepDrainingShared, KEPT_TURNS, SIZE_NAMES } from './workload.js';

const TIMERS = {
  idleTimeoutMs: 8000,
  renewalIntervalMs: 1000,
  signalTimeoutMs: 6000,
  nodeTimeoutMs: 4000,
  stopAfterMs: 12_000,
  waitTimeoutMs: 12_000,
  askTimeoutMs: 9000,
  discardAfterMs: 24_000,
  restoreAfterMs: 10_000,
  archiveAfterMs: 14_000,
  saveIntervalMs: 6000,
};
const FAULTS_FOR_MS = 30_000;
/** The longest command, the longest wait before a failed move is tried again, and an audit. */
const SETTLE_WITHIN_MS = 90_000;
const LONGEST_RUN_MS = 600_000;
const DISASTER_ODDS = 0.25;
const SANDBOXED_EVERY = 4;
const AFTER_ROLLBACK = ['rebuilt', 'no slips', 'settles'];

class World {
  readonly timers = TIMERS;
  readonly scheduler = new Scheduler();
  readonly truth = new Truth();
  readonly network = new Network(this);
  readonly database = new Database(this);
  readonly broker = new Broker(this);
  readonly invariants = new Invariants(this);
  readonly checkpoints = new Checkpoints(this);
  readonly builds = new Builds(this);
  readonly saved = new Saved(this);
  readonly losses = new Losses(this);
  readonly permits = new Permits(this);
  readonly connections = new Connections(this);
  readonly tenants = new Tenants(this);
  readonly quotas = new Quotas(this);
  readonly erasures = new Erasures(this);
  readonly secrets = new Secrets(this);
  readonly sandboxes = new Sandboxes(this);
  readonly faults = new Faults(this);
  readonly trace = [];
  readonly reached = new Set();
  /** The first invariant that broke. */
  violation;
  /** No more faults begin, and no more work. */
  calm = false;
  /** The database is an earlier copy, so most of what is known of the past no longer judges it. */
  rolledBack = false;
  /** How much one computer's snapshots may hold. */
  readonly snapshotBlocks;
  /** Unset if there is no object store. */
  readonly bucket;
  /** Its commands make connections, and its callers give credentials and answers. */
  readonly online;
  /** Half its callers use sandboxes. */
  readonly sandboxed;

  constructor(seed, shapes) {
    seedIds(seed);
    this.chance = new Chance(seed);
    this.shape = this.chance.pick(shapes);
    const { hosts } = this.shape;
    this.snapshotBlocks = this.chance.pick([4, Infinity, Infinity]);
    if (this.shape.store ?? this.chance.odds(1 / 3)) this.bucket = new Bucket(this);
    this.online = this.shape.online ?? this.chance.odds(0.4);
    this.sandboxed = this.shape.sandboxed ?? seed % SANDBOXED_EVERY === 0;
    const names = this.chance.odds(0.6) ? ['coordinator1', 'coordinator2'] : ['coordinator1'];
    this.coordinators = names.map((name) => new Coordinator(this, name));
    this.hosts = Array.from({ length: hosts }, (_, index) => this.newHost(index));
    this.caller = new Caller(this);
  }

  /** The term that holds the lease. */
  get active() {
    const { holder } = this.database;
    return holder?.process.alive ? this.coordinators.find(({ term }) => term?.holder === holder)?.term : undefined;
  }

  host(id) {
    return this.hosts.find((host) => host.id === id);
  }

  /** Destroys a host with its disks. A new one takes its place in the list. */
  replace(host) {
    const { hosts } = this;
    host.destroy();
    this.addHost();
    hosts[hosts.indexOf(host)] = hosts.pop();
    hosts.push(host);
  }

  addHost() {
    const host = this.newHost(this.hosts.length);
    this.hosts.push(host);
    host.start();
  }

  /** Sets each coordinator's clock that is behind this time forward, as NTP would. */
  advanceClocks(time) {
    for (const { machine, process } of this.coordinators) {
      const behindMs = Math.max(0, time - process.clock.now());
      machine.skewMs += behindMs;
      this.truth.jumpedMs += behindMs;
    }
  }

  endMishaps() {
    this.database.losesAnswerTo = undefined;
    this.network.mishapOdds = 0;
    for (const { pool } of this.hosts) pool.pries = false;
    this.note('world', 'the faults have stopped');
  }

  note(who, text) {
    this.trace.push(`${(this.scheduler.now / 1000).toFixed(3).padStart(8)} ${who.padEnd(12)} ${text}`);
  }

  /** Notes something that some seed must bring about. */
  reach(what, details = '') {
    this.reached.add(what);
    this.note('world', `${what} ${details}`);
  }

  check(holds, invariant, text) {
    if (holds || this.violation || (this.rolledBack && !AFTER_ROLLBACK.includes(invariant))) return;
    this.violation = `${invariant}: ${text}`;
    this.note('VIOLATION', this.violation);
  }

  /** The product catches and logs much, which would hide a slip of its own or of a fake. */
  noteError(error) {
    const slip = error instanceof TypeError || error instanceof ReferenceError || error?.name === 'SqliteError';
    if (slip) this.check(false, 'no slips', error.stack);
  }

  logFor(who) {
    const write = (fields, message) => {
      const { err, ...rest } = message ? fields : {};
      this.noteError(err);
      this.permits.requireNoValue([fields, err?.message], `the log of ${who}`);
      this.note(who, `${message ?? fields} ${Object.values(rest).join(' ')} ${err?.message ?? ''}`);
    };
    return { debug: ({ err }) => this.noteError(err), info: write, warn: write, error: write };
  }

  async setUp() {
    const { scheduler, caller } = this;
    await this.database.setUp();
    for (const each of [...this.coordinators, ...this.hosts]) each.start();
    await scheduler.sleep(1000);
    const { size = SIZE_NAMES[1], maxSize } = this.shape;
    const checkpoints = this.shape.checkpoints ?? this.chance.pick(KEPT_TURNS);
    const network = this.online ? ASKING : ['internet'];
    const terms = { network, diskBytes: GIB, keepFiles: this.chance.pick(KEEP_FILES) };
    this.truth.settings.versions.push({ id: 'own', size, maxSize, checkpoints, ...terms });
    await caller.ask('agents', 'putAgent', { agent: this.truth.settings.versions[0] });
    const shared = { id: 'shared', size: SIZE_NAMES[1], network, sharedEnvironment: true };
    await caller.ask('agents', 'putAgent', { agent: shared });
    for (const tenant of this.shape.tenants ?? []) await this.tenants.open(tenant);
  }

  async play() {
    const { chance, scheduler, shape } = this;
    const sharing = shape.drainsShared ? shape.conversations : !shape.drains && chance.odds(0.3) ? 2 : 0;
    const work = [];
    if (shape.drainsShared) work.push(keepDrainingShared(this));
    if (shape.drains) work.push(keepDraining(this));
    if (shape.built) work.push(this.builds.keepChanging());
    const chatting = [this.online ? OnlineConversation : RevisedConversation, shape.habits ?? HABITS];
    const { tenants = [''] } = shape;
    for (let index = 0; index < shape.conversations; index++) {
      const [tenant, number] = [tenants[index % tenants.length], Math.floor(index / tenants.length)];
      const agentId = number < sharing ? 'shared' : shape.built ? 'built' : 'own';
      const [Kind, own] =
        this.sandboxed && number >= sharing && number % 2 === 0 ? [SandboxUser, SANDBOX_HABITS] : chatting;
      const Conversation = shape.tenants ? asCustomer(Kind) : Kind;
      const habits = { ...(this.bucket && SAVING_HABITS), ...own };
      work.push(new Conversation(this, ...qualified(tenant, [agentId, `chat${number + 1}`]), habits).run());
    }
    if (chance.odds(0.5)) work.push(keepChangingAgent(this));
    if (chance.odds(0.3)) work.push(this.secrets.keepRotating());
    for (const tenant of shape.tenants ?? []) work.push(this.tenants.keepOpen(tenant));
    if (shape.erases) work.push(this.tenants.keepErasing());
    for (const each of work) this.watch(each);
    this.network.mishapOdds = shape.mishapOdds ?? 0;
    this.watch(this.faults.run(shape.faultGapMs));
    let backup;
    // A backup brings back what was erased since.
    if (this.bucket && !shape.erases && chance.odds(DISASTER_ODDS))
      scheduler.after(chance.between(0, FAULTS_FOR_MS - 1), () => (backup = this.database.backUp()));
    await scheduler.sleep(FAULTS_FOR_MS);

    this.calm = true;
    if (backup) return rebuildAfterDisaster(this, backup, work);
    while (this.faults.underWay.size > 0) await scheduler.sleep(500);
    this.endMishaps();
    await scheduler.sleep(LATEST_DELIVERY_MS);
    await this.settle();
    checkStory(this);
    for (const row of this.database.computers.values())
      if (row.state !== ComputerState.DISCARDED) this.invariants.filesKept(row);
    this.checkpoints.checkAtRest();
    for (const { id, store } of this.hosts) this.permits.requireNoValue(store.bytes, `the database of ${id}`);
    this.secrets.checkAtRest();
    if (this.sandboxed)
      for (const tenant of shape.tenants ?? [DEFAULT_TENANT]) await this.sandboxes.checkList(tenant, {});
    await this.quotas.checkUse();
    await checkUsage(this);
    if (this.bucket) await deleteEverything(this);
  }

  watch(work) {
    return work.catch((error) => this.check(false, 'no slips', error.stack));
  }

  private newHost(index) {
    const { memoryGib, renewalCapacity = 1 } = this.shape;
    return new Host(this, `node${index + 1}`, memoryGib * GIB, renewalCapacity);
  }

  private async settle() {
    const { scheduler } = this;
    for (const giveUpAt = scheduler.now + SETTLE_WITHIN_MS; ; await scheduler.sleep(1000)) {
      await this.faults.tidy();
      // After a jump back, a wait may have begun an hour from now.
      this.advanceClocks(Math.max(0, ...[...this.database.turns.values()].map((turn) => turn.waitingSince ?? 0)));
      this.advanceClocks(this.sandboxes.nearlyDueAt);
      const all = {
        sandboxes: this.sandboxes.unsettled(),
        settles: unsettled(this),
        erased: this.erasures.unfinished(),
        quotas: this.quotas.exceeded(),
      };
      const [invariant, left] =
        Object.entries(all)
          .map(([name, each]) => [name, [...each]])
          .find(([, each]) => each.length > 0) ?? [];
      if (!invariant || scheduler.now > giveUpAt) return this.check(!invariant, invariant, left?.join('; '));
    }
  }
}

export function simulate(seed, shapes = SHAPES) {
  return run(new World(seed, shapes), (world) => world.play());
}

/** Plays a script on two roomy hosts. Throws what that throws, or the first violation. */
export async function stage(script, shape = {}) {
  const { violation } = await run(
    new World(1, [{ hosts: 2, memoryGib: 16, checkpoints: 20, store: false, online: false, ...shape }]),
    script,
  );
  if (violation) throw new Error(violation);
}

async function run(world, script) {
  let over = false;
  void world.watch(world.setUp().then(() => script(world))).then(() => (over = true));
  world.scheduler.after(LONGEST_RUN_MS, () => world.check(false, 'settles', 'the run does not end'));
  await world.scheduler.runUntil(() => over || world.violation);
  world.database.close();
  for (const { store } of world.hosts) store.close();
  const { violation, trace, reached } = world;
  return { violation, trace, reached };
}
