// What a chat backend does with one conversation.
import { Cause, ProcessRole, Start, TurnState, WaitReason } from '../../shared/api.js';
import { GIB } from '../../shared/units.js';
import { SIGNAL_EVERY_MS } from './guest.js';
import { tenantIn } from './names.js';

export const SIZE_NAMES = ['1cpu-512mb', '1cpu-1gb', '2cpu-2gb'];
/** For an agent's `checkpoints`. */
export const KEPT_TURNS = [0, 0, 1, 2, 20, 20];
export const KEEP_FILES = ['', '', '16s', '40s', 'forever'];

export const ASKING = ['*.listed.test', 'ask'];
const NETWORKS = [['internet'], ['none'], ['10.0.0.0/8'], ['*.listed.test'], ['ask'], ASKING, ASKING];

export class Conversation {
  protected computerId;
  protected turnIds = [];
  /** The computer of its latest turn. */
  protected lastTurnOn;
  private warnedOfLoss = false;
  private readonly counts = {};

  constructor(
    protected readonly world,
    protected agentId,
    protected conversationId,
    /** The odds of each thing that it may do next. */
    private readonly habits,
  ) {}

  protected get tenant() {
    return tenantIn(this.agentId);
  }

  async run() {
    const { world } = this;
    await this.rest(0, 3000);
    while (!world.calm) {
      await this[this.computerId ? world.chance.weighted(this.habits) : 'turn']();
      await this.rest(100, 1500);
    }
  }

  async turn() {
    const { chance, truth } = this.world;
    const { agentId, conversationId } = this;
    const acceptLoss = this.acceptsLoss();
    const request = { agentId, conversationId, turnId: this.name('turn'), clean: chance.odds(0.06), acceptLoss };
    truth.begins(request).push(request);
    const askedAt = (truth.turn(request.turnId).askedAt = this.world.scheduler.now);
    const { replaced } = truth.settings;
    const { turn, start, explanation } = await this.begin(request);
    if (!turn) return this.rest(500, 3000);
    const told =
      !this.lastTurnOn ||
      this.world.erasures.took({ id: this.lastTurnOn }) ||
      start !== Start.CLEAN ||
      explanation?.message;
    this.world.check(told, 'files', `${turn.id} was not told why its files are gone`);
    if (
      agentId === 'own' &&
      turn.state === TurnState.BUSY &&
      this.world.database.turns.get(turn.id).state === TurnState.BUSY
    )
      this.world.invariants.settingsTaken(turn.computerId, truth.settings.versions.slice(replaced));
    this.lastTurnOn = turn.computerId;
    this.turnIds.push(turn.id);
    this.computerId = turn.computerId;
    const known = truth.computer(turn.computerId);
    known.usedAt = Math.max(known.usedAt, askedAt);
    await this.readBack();
    if (chance.odds(0.8)) await this.write(turn.id);
    if (chance.odds(this.world.shape.briefOdds ?? 0)) return this.end(turn.id, Cause.COMPLETED);
    await (chance.odds(0.3) ? this.driveInside(turn.id) : this.driveOutside(turn.id));
  }

  async write(turnId = '') {
    const { computerId } = this;
    const path = `/${this.name('file')}`;
    const messages = [{ computerId, turnId, path, more: true }, { data: Buffer.from(path) }];
    const { truth, scheduler } = this.world;
    const known = truth.computer(computerId);
    const { lastRestore } = known;
    truth.writesAskedAt.set(path, scheduler.now);
    const { refusal } = await this.ask('files', 'writeFile', messages);
    if (refusal) return;
    if (known.lastRestore === lastRestore) known.files.push(path);
    const inTurn = !!turnId && this.world.database.turns.get(turnId).state !== TurnState.ENDED;
    this.acknowledge(computerId, { path, index: truth.writtenIn.get(path), turnId, inTurn });
  }

  /** A long command outside any turn, which competes with the busy for renewal. */
  async touch() {
    const call = { id: this.name('command'), askedAt: this.world.scheduler.now };
    const command = JSON.stringify({
      callId: call.id,
      ms: this.world.chance.between(3000, 20_000),
      ending: 'succeed',
      strays: this.world.chance.odds(0.2),
      mibPerSecond: this.world.chance.pick(this.world.shape.mibPerSecond ?? [0, 0, 150]),
      ...this.connections(),
    });
    const request = { computerId: this.computerId, processId: call.id, command };
    const { calls } = this.world.truth.computer(this.computerId);
    calls.push(call);
    const { refusal } = await this.ask('processes', 'exec', request, 25_000);
    calls.splice(calls.indexOf(call), 1);
    if (refusal === 'COMPUTER_DISCARDED') this.computerId = undefined;
  }

  leave() {
    return this.rest(5000, 30_000);
  }

  hibernate() {
    return this.ask('computers', 'hibernateComputer', { computerId: this.computerId });
  }

  resize() {
    // The size that it has is one way to keep what it has grown by.
    const { chance, database, shape } = this.world;
    const own = database.computers.get(this.computerId).size;
    const size = shape.maxSize && chance.odds(0.5) ? own : chance.pick([...SIZE_NAMES, own]);
    return this.ask('computers', 'resizeComputer', { computerId: this.computerId, size });
  }

  discard() {
    this.world.truth.computer(this.computerId).discardAsked = true;
    return this.ask('computers', 'discardComputer', { computerId: this.computerId });
  }

  protected begin(request) {
    return this.ask('turns', 'beginTurn', request);
  }

  protected end(turnId, cause) {
    return endTurn(this.world, turnId, cause);
  }

  /** The part of a command's script that says what it connects to. */
  protected connections() {
    return {};
  }

  private async driveOutside(turnId) {
    const { chance, scheduler, truth } = this.world;
    if (!(await this.signal(turnId))) return;
    const next = chance.weighted({ end: 6, pause: 3, vanish: 1 });
    if (next === 'vanish') return this.rest(3000, 9000);
    if (next === 'pause') {
      truth.turn(turnId).waitingSince ??= scheduler.now;
      await this.ask('turns', 'pauseTurn', { turnId, reason: WaitReason.APPROVAL, pauseId: this.name('pause') });
      if (!(await this.decide(turnId)) || !(await this.signal(turnId))) return;
    }
    await this.write(turnId);
    await this.end(turnId, chance.pick([Cause.COMPLETED, Cause.CANCELLED, Cause.FAILED]));
  }

  private async driveInside(turnId) {
    const { chance } = this.world;
    const ending = chance.weighted({ succeed: 4, fail: 1, memory: 1, hang: 1 });
    const script = { ms: this.workMs(), ending, pauses: chance.odds(0.25), ...this.connections() };
    const request = { computerId: this.computerId, turnId, processId: this.name('driver'), role: ProcessRole.DRIVER };
    void this.ask('processes', 'exec', { ...request, command: JSON.stringify(script) });
    await this.rest(script.ms, script.ms + 1000);
    if (script.pauses) await this.decide(turnId);
  }

  /** False once the turn has ended. */
  private async signal(turnId) {
    const { scheduler } = this.world;
    for (const until = scheduler.now + this.workMs(); scheduler.now < until && !this.world.calm;) {
      if ((await this.ask('turns', 'signalTurn', { turnId }, SIGNAL_EVERY_MS)).refusal === 'TURN_ENDED') return false;
      await scheduler.sleep(2 * SIGNAL_EVERY_MS);
    }
    return true;
  }

  /** The person answers, or does not. True if the turn goes on. */
  private async decide(turnId) {
    const { chance } = this.world;
    await this.rest(200, chance.pick([2000, 16_000]));
    if (chance.odds(0.3)) return false;
    this.world.truth.turn(turnId).resumeAskedAt ??= this.world.scheduler.now;
    const { turn } = await this.ask('turns', 'resumeTurn', { turnId, resumeId: this.name('resume') });
    return turn?.state === TurnState.BUSY;
  }

  protected async readBack() {
    const { computerId, world } = this;
    const known = world.truth.computer(computerId);
    const path = known.files.at(-1);
    const { refusal } = path ? await this.ask('files', 'statFile', { computerId, path }) : {};
    world.check(
      refusal !== 'FILE_NOT_FOUND' || !known.files.includes(path),
      'files',
      `${computerId} no longer has ${path}`,
    );
  }

  /** Some turns outlast the idle timeout. */
  private workMs() {
    return this.world.chance.between(100, this.world.chance.pick([3000, 18_000]));
  }

  protected async ask(...call) {
    const answer = await this.world.tenants.callerOf(this.tenant).ask(...call);
    if (answer.refusal === 'UNSAVED_WORK') this.warnedOfLoss = true;
    return answer;
  }

  protected acknowledge(computerId, change) {
    this.world.truth.computer(computerId).acknowledged.push({ ...change, at: this.world.scheduler.now });
  }

  /** The person is asked only once a call has been refused for it, and may rather wait. */
  protected acceptsLoss() {
    const { chance, database, truth } = this.world;
    if (!this.warnedOfLoss || chance.odds(0.3)) return false;
    this.warnedOfLoss = false;
    for (const { id, agentId, conversationId } of database.computers.values())
      if (agentId === this.agentId && ['', this.conversationId].includes(conversationId))
        truth.computer(id).lossAccepted = true;
    return true;
  }

  private rest(leastMs, mostMs) {
    return this.world.scheduler.sleep(this.world.chance.between(leastMs, mostMs));
  }

  protected name(kind) {
    return `${this.conversationId}-${kind}${(this.counts[kind] = (this.counts[kind] ?? 0) + 1)}`;
  }
}

/** A backend that keeps changing the agent `own`. One change at a time, each with time to land if it is late. */
export async function keepChangingAgent(world) {
  const { chance, caller, scheduler, truth, shape } = world;
  const { settings } = truth;
  while ((await scheduler.sleep(chance.between(3500, 12_000)), !world.calm)) {
    const agent = {
      id: 'own',
      size: shape.size ?? chance.pick(SIZE_NAMES.slice(0, 2)),
      maxSize: shape.maxSize ?? chance.pick(['', SIZE_NAMES[2]]),
      network: chance.pick(NETWORKS),
      checkpoints: chance.pick(KEPT_TURNS),
      keepFiles: chance.pick(KEEP_FILES),
      diskBytes: (settings.versions.length + 1) * GIB,
    };
    const count = settings.versions.push(agent);
    const updateMask = ['size', 'max_size', 'network', 'disk_bytes', 'checkpoints', 'keep_files'];
    const askedAt = scheduler.now;
    const { refusal } = await caller.ask('agents', 'putAgent', { agent, updateMask });
    // One that was tried more than once may land again later, and one that timed out may wait in a frozen coordinator.
    if (refusal || scheduler.now - askedAt > 200) return;
    settings.replaced = count - 1;
  }
}

/** An operator who drains whichever node has the shared computer. */
export async function keepDrainingShared(world) {
  const { caller, database, scheduler } = world;
  let nodeId;
  for (; !world.calm; await scheduler.sleep(500)) {
    if (world.active?.core.upkeep.drain.holds.size > 0) world.reach('turns held back for a drain');
    const shared = [...database.computers.values()].findLast(({ hadTurn }) => hadTurn);
    if (!shared?.nodeId || shared.nodeId === nodeId) continue;
    if (nodeId) await caller.ask('fleet', 'uncordonNode', { nodeId });
    await caller.ask('fleet', 'drainNode', { nodeId: (nodeId = shared.nodeId) });
  }
}

export function endTurn({ truth, tenants }, turnId, cause) {
  truth.turn(turnId).causes.add(cause);
  return tenants.callerOf(tenantIn(turnId)).ask('turns', 'endTurn', { turnId, cause });
}
