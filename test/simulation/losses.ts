// What must hold when a computer goes on without its node: who was asked, what is told, and what becomes of the old copy.
import { lostAnything } from '../../coordinator/saves/progress.js';
import { Cause, ComputerState } from '../../shared/api.js';
import { listOf } from './snapshots.js';

export class Losses {
  /** The copies that were left with writes of their own: `{ computerId, nodeId, keptAs? }`. */
  private readonly stranded = [];

  constructor(private readonly world) {}

  computerChanged(row, before) {
    if (!before || row.nodeId === before.nodeId) return;
    const { world } = this;
    const known = world.truth.computer(row.id);
    if (!before.nodeId) {
      world.check(
        !known.awaitsConsent || known.lossAccepted,
        'told',
        `${row.id} went on, and nobody accepted its loss`,
      );
      return void Object.assign(known, { diskDeleted: false, awaitsConsent: false });
    }
    const moved = row.nodeId && !before.move?.retrieval;
    const lostWork = row.explanation?.lostWork;
    // A loss counts the turns as finished, and a plain archive changes no explanation.
    const isLoss = !moved && lostWork && JSON.stringify(row.explanation) !== JSON.stringify(before.explanation);
    if (isLoss || (!moved && lostWork && this.isGivenUp(row, before))) this.lost(row, before, lostWork);
    else if (!moved && !row.purpose && !known.diskDeleted) {
      const [saved, had] = [world.saved.headOf(row), world.host(before.nodeId).pool.filesOf(row.id) ?? []];
      world.check(listOf(saved) === listOf(had), 'saved', `${row.id} was archived without all of [${listOf(had)}]`);
    }
  }

  /** The first turn after a loss is told of all of it. */
  turnBegan({ id, computerId, began }) {
    const known = this.world.truth.computer(computerId);
    if (known.untoldLoss && began.explanation?.cause === Cause.NODE_LOST)
      this.requireTold(id, began.explanation.lostWork, known.untoldLoss);
    known.untoldLoss = [];
  }

  /** A container has begun to run, a host's lease was renewed, or a computer has gone on without its node. */
  checkRunning() {
    const { hosts, truth, database } = this.world;
    // An operator who removes a node by force does not wait for it to freeze its computers.
    for (const host of hosts.filter(({ id, pool }) => !pool.lapsed && !truth.forcedOut.has(id))) {
      for (const { id, state, guest } of host.docker.containers.values()) {
        const { nodeId = host.id } = database.computers.get(id) ?? {};
        const runs = state === 'running' && guest?.process.alive;
        this.world.check(!runs || nodeId === host.id, 'one writer', `${id} runs on ${host.id}, which it has left`);
      }
    }
  }

  /** Returns the files that the checkpoint must have. */
  rescued({ name, computerId, holderId }) {
    const { nodeId } = this.world.database.computers.get(holderId);
    const list = listOf(this.world.host(nodeId).pool.filesOf(computerId) ?? []);
    for (const copy of this.copiesOf(computerId, nodeId)) copy.keptAs = name;
    this.world.reach('unsaved files kept', name);
    return list;
  }

  /** A node may have nothing to erase, and then get the late Start that makes an empty disk. */
  answeredErase(process, computerId) {
    const host = this.world.hosts.find((each) => each.process === process);
    if (host && !host.pool.disks.has(computerId)) this.noteErased(host.id, computerId);
  }

  private noteErased(nodeId, computerId) {
    const { database, truth } = this.world;
    const row = database.computers.get(computerId);
    if (row?.state === ComputerState.DISCARDED && row.nodeId === nodeId) truth.computer(computerId).erasedOn = nodeId;
  }

  erased({ id: nodeId }, computerId) {
    const { database, truth, erasures } = this.world;
    const row = database.computers.get(computerId);
    this.noteErased(nodeId, computerId);
    for (const copy of this.copiesOf(computerId, nodeId)) {
      const { state, explanation } = row;
      const meant = state === ComputerState.DISCARDED && explanation.cause !== Cause.NODE_LOST;
      const excused = copy.keptAs || meant || erasures.dooms(row) || truth.removed.has(nodeId);
      this.world.check(excused, 'one writer', `the unsaved files of ${computerId} on ${nodeId} were not kept`);
      this.stranded.splice(this.stranded.indexOf(copy), 1);
    }
  }

  private copiesOf(computerId, nodeId) {
    return this.stranded.filter((copy) => copy.computerId === computerId && copy.nodeId === nodeId);
  }

  private isGivenUp(row, before) {
    const { database, truth } = this.world;
    // The removal of a node that has conversations' computers is refused, unless it is by force.
    const removed = (row.purpose ? truth.removed : truth.forcedOut).has(before.nodeId);
    return database.nodes.get(before.nodeId).lost || removed || row.nodeId;
  }

  private lost(row, before, lostWork) {
    const { world } = this;
    const { truth, timers, database, scheduler, checkpoints } = world;
    const [known, { id }, { nodeId }] = [truth.computer(row.id), row, before];
    const overdue = scheduler.now - truth.heardAt.get(nodeId) >= timers.restoreAfterMs;
    // A node that has only copies of environments is removed without a wait.
    const spare = row.purpose === 'environment' && truth.removed.has(nodeId);
    const forced = known.diskDeleted || truth.forcedOut.has(nodeId) || spare;
    world.check(overdue || forced, 'one writer', `${id} left ${nodeId} before that had been silent for long enough`);
    this.checkRunning();
    known.mayLoseWork = known.diskDeleted || known.lossAccepted || truth.lossAccepted.has(nodeId);
    Object.assign(known, { lossAccepted: false, leftLostNode: true });
    const disk = !known.diskDeleted && world.host(nodeId).pool.filesOf(id);
    if (row.nodeId) known.diskDeleted = false;
    if (row.purpose) return;

    const { head, index, lacking } = world.saved.compare(before);
    const lost = lacking.filter((each) => !each.lost);
    for (const each of lost) each.lost = true;
    const finished = lost.filter((each) => !each.turnId || this.isCompleted(each));
    const paths = finished.map(({ path }) => path);
    world.check(known.mayLoseWork || !finished.length, 'told', `${id} lost ${paths}, and nobody accepted that`);
    known.awaitsConsent = finished.length > 0 && !row.nodeId && known.diskDeleted && !truth.lossAccepted.has(nodeId);
    world.check(!lost.some(({ promised }) => promised), 'saved', `${id} lost what was reported saved`);
    const written = known.versions.slice(Math.max(index, 0) + 1).some(({ restore }) => !restore);
    world.check(!written || lostWork.backgroundChanges, 'told', `${id} was written to, and its loss does not say so`);
    this.requireTold(id, lostWork, lost);
    this.requireNoMore(row, lostWork);
    world.reach(
      `loss of ${finished.length ? 'finished work' : lost.length ? 'a running turn' : 'nothing promised'}`,
      id,
    );
    if (!before.saved) world.reach('loss of a computer that was never saved', id);
    if (written && disk && listOf(disk) !== listOf(head)) this.stranded.push({ computerId: id, nodeId });

    // One that its node never reported is gone with that, and may be asked for again.
    for (const restore of checkpoints.restores.values())
      if (restore.computerId === id && !row.restores?.some((each) => each.id === restore.id)) {
        checkpoints.restores.delete(restore.id);
        known.untold = undefined;
      }
    if (!database.computers.get(id).saved || row.state === ComputerState.DISCARDED) return;
    const restore = { computerId: id, cause: Cause.NODE_LOST };
    checkpoints.filesChanged(id, head, { restore });
    Object.assign(known, { files: [...head], lastRestore: restore, untoldLoss: [...known.untoldLoss, ...lost] });
    if (lost.length > 0 || lostAnything(lostWork)) known.untold = Cause.NODE_LOST;
  }

  private isCompleted({ turnId, inTurn }) {
    return inTurn && this.world.database.turns.get(turnId).explanation?.cause === Cause.COMPLETED;
  }

  private requireTold(id, lostWork, lost) {
    const { finishedTurns = 0, outsideChanges, runningTurn, savedTurnId } = lostWork ?? {};
    const completed = new Set(lost.filter((each) => this.isCompleted(each)).map(({ turnId }) => turnId));
    const isTold = ({ turnId, inTurn }) => {
      if (!turnId) return outsideChanges;
      return inTurn ? (runningTurn || finishedTurns) && turnId !== savedTurnId : lostAnything(lostWork);
    };
    const holds = finishedTurns >= completed.size && lost.every(isTold);
    const text = `${id} lost ${lost.map(({ path }) => path)}, and is told ${JSON.stringify(lostWork)}`;
    this.world.check(holds, 'told', text);
  }

  private requireNoMore({ id }, lostWork) {
    const { turns } = this.world.database;
    const savedOrdinal = turns.get(lostWork.savedTurnId)?.ordinal ?? 0;
    const since = [...turns.values()].filter(({ computerId, ordinal }) => computerId === id && ordinal > savedOrdinal);
    const cutShort = since.some(({ explanation }) => explanation.cause !== Cause.COMPLETED);
    const holds = lostWork.finishedTurns + Number(lostWork.runningTurn) <= since.length;
    const text = `${id} had ${since.length} turns since its save, and is told ${JSON.stringify(lostWork)}`;
    this.world.check(holds && (cutShort || !lostWork.runningTurn), 'told', text);
  }
}
