// What a chat backend does with a conversation's history, and with what is saved of it.
import { ChangeKind } from '../../shared/api.js';
import { Conversation } from './workload.js';

export class RevisedConversation extends Conversation {
  private restoreId;

  undo() {
    return this.putBack('undoTurn', { turnId: this.recentTurnId() });
  }

  takeBack() {
    if (!this.restoreId) return this.undo();
    return this.putBack('restoreCheckpoint', { checkpoint: { beforeRestore: this.restoreId } });
  }

  /** Often to another conversation's checkpoint, which may be on another node. */
  restore() {
    const { agentId, conversationId } = this;
    return this.putBack('restoreCheckpoint', { checkpoint: this.anyCheckpoint(), agentId, conversationId });
  }

  /** The person goes on in the fork. */
  async fork() {
    const conversationId = this.name('fork');
    const request = { checkpoint: this.anyCheckpoint(), agentId: this.agentId, conversationId };
    const { computer } = await this.ask('checkpoints', 'forkCheckpoint', { ...request, requestId: this.name('call') });
    if (!computer) return;
    this.acknowledge(computer.id, { path: 'its fork', index: 0 });
    Object.assign(this, { conversationId, computerId: computer.id, lastTurnOn: undefined, turnIds: [] });
  }

  checkpoint() {
    const { computerId, world } = this;
    const name = this.name('name');
    Object.assign(world.truth.checkpoint(name), { computerId, askedAt: world.scheduler.now });
    return this.ask('checkpoints', 'createCheckpoint', { computerId, name, requestId: this.name('call') });
  }

  async deleteCheckpoint() {
    const name = this.anyName();
    if (!name) return;
    this.world.truth.checkpoint(name).deleteAsked = true;
    await this.ask('checkpoints', 'deleteCheckpoint', { name, requestId: this.name('call') });
  }

  dropHistory() {
    return this.ask('checkpoints', 'dropHistory', { computerId: this.computerId, requestId: this.name('call') });
  }

  /** As the console's timeline does: the list of turns, and then one's changes and files. */
  async review() {
    const { world } = this;
    const { turns = [] } = await this.ask('checkpoints', 'listHistory', { computerId: this.computerId });
    const { turn, wrote } = world.chance.pick(turns.filter(({ before, after }) => before.kept && after.kept)) ?? {};
    await this.read(this.anyCheckpoint());
    if (!turn) return;
    const [found, left] = [await this.read({ beforeTurn: turn.id }), await this.read({ afterTurn: turn.id })];
    const { changes } = await this.ask('checkpoints', 'listChanges', { turnId: turn.id });
    if (!found || !left || !changes) return;
    const added = left.filter((path) => !found.includes(path));
    const listed = changes.map(({ path, kind }) => kind === ChangeKind.CREATED && path).sort();
    const right = String(listed) === String(added) && (wrote || added.length === 0);
    world.check(right, 'checkpoints', `${turn.id} added [${added}], and its changes are [${listed}]`);
    world.reach(wrote ? 'changes listed' : 'turn that wrote nothing');
  }

  async save() {
    const { computerId, world } = this;
    const [turnId, askedAt] = [world.chance.odds(0.6) ? this.recentTurnId() : '', world.scheduler.now];
    const { refusal } = await this.ask('computers', 'saveComputer', { computerId, turnId });
    if (!refusal) world.saved.answered(computerId, turnId, askedAt);
  }

  /** Some people then stay away until it has left the coordinator's memory. */
  async archive() {
    const { chance, scheduler } = this.world;
    const { computer } = await this.ask('computers', 'archiveComputer', { computerId: this.computerId });
    if (computer && chance.odds(0.2)) await scheduler.sleep(chance.between(9800, 11_000));
  }

  retrieve() {
    return this.ask('computers', 'retrieveComputer', { computerId: this.computerId, acceptLoss: this.acceptsLoss() });
  }

  private async read(checkpoint) {
    const { data } = await this.ask('checkpoints', 'readCheckpointFile', { checkpoint, path: 'all' });
    if (!data) return undefined;
    this.world.checkpoints.requireFiles(checkpoint, `${data}`, 'checkpoints', 'a read of');
    return `${data}`.split(' ').filter(Boolean);
  }

  private async putBack(method, request) {
    const { world } = this;
    const { computer, restore } = await this.ask('checkpoints', method, { ...request, requestId: this.name('call') });
    if (!computer) return;
    const happened = restore
      ? world.checkpoints.restores.has(restore.id)
      : world.database.computers.get(computer.id).fork;
    world.check(happened, 'restores', `the restore of ${computer.id} was acknowledged, and has not happened`);
    const index = world.truth.computer(computer.id).versions.findIndex((each) => each.restore?.id === restore?.id);
    this.acknowledge(computer.id, { path: restore?.id ?? 'its fork', index });
    this.restoreId = restore?.id;
    if (computer.conversationId === this.conversationId) this.computerId = computer.id;
  }

  private recentTurnId() {
    return this.world.chance.pick(this.turnIds.slice(-3)) ?? 'none';
  }

  protected anyName() {
    return this.world.chance.pick(this.own(this.world.database.checkpoints).slice(-4))?.name;
  }

  private anyCheckpoint() {
    const { chance, database } = this.world;
    const name = chance.odds(0.4) && this.anyName();
    if (name) return { name };
    return { afterTurn: chance.odds(0.6) ? this.recentTurnId() : chance.pick(this.own(database.turns).slice(-6))?.id };
  }

  private own(rows) {
    return [...rows.values()].filter(({ tenant }) => tenant === this.tenant);
  }
}

/** An operator who drains one node after another, each for a few seconds. */
export async function keepDraining(world) {
  const { caller, chance, scheduler, hosts } = world;
  while ((await scheduler.sleep(chance.between(2000, 10_000)), !world.calm)) {
    const nodeId = chance.pick(hosts).id;
    await caller.ask('fleet', 'drainNode', { nodeId });
    await scheduler.sleep(chance.between(200, 5000));
    if (!world.calm) await caller.ask('fleet', 'uncordonNode', { nodeId });
  }
}
