// What must hold of checkpoints, forks and restores. It keeps each version of every computer's files, to judge them by.
import { keyOf } from '../../coordinator/checkpoints/finder.js';
import { Cause, ComputerState, Start, TurnState } from '../../shared/api.js';
import { snapshotAt } from '../../shared/history.js';
import { Loss } from '../../shared/node-protocol.js';
import { lastNodeOf } from './causes.js';
import { listOf } from './snapshots.js';

const FAULTS_BEHIND = {
  'no tombstone': ['unflushed writes lost'],
  [Loss.POOL_FULL]: ['full pool'],
  [Loss.FAILED]: [
    ...['a failed snapshot', 'host reboot', 'node agent crash', 'crash within a step of history'],
    ...['upgrade from files in containers', 'revoke'],
    ...['crash within a step of saving', 'long absence of a node agent'],
  ],
};

export class Checkpoints {
  /** By id: the restores that have replaced a computer's files. */
  readonly restores = new Map();

  constructor(private readonly world) {}

  /** `askedAt`: when a caller asked for the write, if it was one. */
  filesChanged(computerId, files, { askedAt = this.world.scheduler.now, restore = undefined } = {}) {
    const version = { list: listOf(files), at: this.world.scheduler.now, askedAt, restore };
    this.world.truth.computer(computerId).versions.push(version);
  }

  /** The lists of files that the checkpoint may have. There are several only if a write was on its way at its moment. */
  possible({ name, beforeTurn, afterTurn, beforeRestore }) {
    const { truth, database } = this.world;
    if (beforeRestore) return [this.restores.get(beforeRestore)?.replaced];
    if (name) {
      const { computerId, askedAt, takenAt, rescued } = truth.checkpoint(name);
      return rescued !== undefined ? [rescued] : this.between(computerId, askedAt, takenAt, takenAt);
    }
    const { computerId } = database.turns.get(beforeTurn || afterTurn);
    const { askedAt, beganAt, workedUntil, endedAt = Infinity } = truth.turn(beforeTurn || afterTurn);
    return beforeTurn
      ? this.between(computerId, askedAt, beganAt, beganAt)
      : this.between(computerId, workedUntil ?? beganAt, endedAt, beganAt);
  }

  requireFiles(ref, list, invariant, what) {
    const possible = this.possible(ref);
    if (possible.includes(list)) return;
    this.world.check(
      false,
      invariant,
      `${what} ${JSON.stringify(ref)} has [${list}], not [${possible.join('] or [')}]`,
    );
  }

  /** The history is one that the node would answer with. */
  checkKept(host, computerId, history) {
    const { database, truth } = this.world;
    const { nodeId, state } = database.computers.get(computerId) ?? {};
    if (nodeId !== host.id || truth.computer(computerId).diskDeleted) return;
    const { snapshots = new Map() } = host.pool.disks.get(computerId) ?? {};
    const check = (ref, key) => {
      const { id } = (key && snapshotAt(history, key)) ?? {};
      if (id)
        this.requireFiles(ref, snapshots.has(id) ? listOf(snapshots.get(id)) : 'no file', 'checkpoints', 'the kept');
      return id;
    };
    for (const { id: pin, name, holderId, gone } of database.checkpoints.values())
      if (holderId === computerId && !gone && !truth.checkpoint(name).deleteAsked)
        this.world.check(check({ name }, { pin }), 'named', `${computerId} lacks the snapshot of ${name}`);
    if (state === ComputerState.DISCARDED) return;
    for (const turn of database.turns.values()) {
      if (turn.computerId !== computerId) continue;
      check({ beforeTurn: turn.id }, keyOf(turn, 'before'));
      if (turn.state === TurnState.ENDED) check({ afterTurn: turn.id }, keyOf(turn, 'after'));
    }
    for (const { restoreId } of history.snapshots)
      if (this.restores.has(restoreId)) check({ beforeRestore: restoreId }, { restoreId });
  }

  /** A checkpoint that is missing was dropped, or something went wrong that its tombstone agrees with. */
  checkAtRest() {
    const { world } = this;
    const { database, truth, reached } = world;
    for (const { id, nodeId, state } of database.computers.values()) {
      const host = world.host(nodeId);
      const { history } = host?.computers?.find(id)?.worker.keeper ?? {};
      if (!history || state === ComputerState.DISCARDED || truth.computer(id).diskDeleted) continue;
      this.checkKept(host, id, history);
      for (const turn of [...database.turns.values()].filter((each) => each.computerId === id && each.number)) {
        for (const { mark } of [keyOf(turn, 'before'), keyOf(turn, 'after')]) {
          const { loss = 'no tombstone' } =
            history.tombstones.find((each) => each.firstMark <= mark && mark <= each.lastMark) ?? {};
          const lostWithHost = loss === 'no tombstone' && truth.computer(id).leftLostNode;
          const excused =
            snapshotAt(history, { mark }) ||
            lostWithHost ||
            (FAULTS_BEHIND[loss]?.some((fault) => reached.has(fault)) ?? true);
          world.check(excused, 'checkpoints', `${turn.id} lacks a checkpoint for no reason (${loss})`);
        }
      }
    }
  }

  saved(host, computerId) {
    const { history } = host.pool.disks.get(computerId);
    for (const { loss } of history.tombstones) this.world.reached.add(`checkpoint gone as ${loss}`);
    this.checkKept(host, computerId, history);
  }

  /** The node is about to put the staged files in the place of the computer's. */
  restored(host, computerId, replaced, staged) {
    const { world } = this;
    const { id, checkpoint, cause } = world.tenants.idOn(computerId, host.store.recordOf(computerId).restoring);
    const { nodeId } = world.database.computers.get(computerId);
    // A node that returns finishes what it had begun, on a copy that no longer serves.
    if (nodeId !== host.id && world.truth.computer(computerId).leftLostNode) return;
    const busy = [...world.database.turns.values()].some(
      (turn) => turn.computerId === computerId && turn.state === TurnState.BUSY,
    );
    world.check(!this.restores.has(id), 'restores', `${id} happened twice`);
    world.check(nodeId === host.id, 'restores', `${id} happened on a spare`);
    world.check(!busy, 'restores', `${id} happened under a busy turn`);
    this.requireFiles(checkpoint, listOf(staged), 'restores', 'the restore of');
    const restore = { id, computerId, cause, replaced: listOf(replaced) };
    this.restores.set(id, restore);
    this.filesChanged(computerId, staged, { restore });
    Object.assign(world.truth.computer(computerId), { files: [...staged], lastRestore: restore, untold: cause });
    world.reach(`restore of ${Object.keys(checkpoint).find((key) => checkpoint[key])}`, id);
  }

  computerChanged(row, before) {
    const { world } = this;
    if (before?.loosePins?.length && !row.loosePins) world.reach('loose pins dropped', row.id);
    if (before && row.nodeId && row.nodeId !== before.nodeId) {
      const how = before.move.retrieval ? 'retrieval' : 'move';
      world.reach(`${how} of ${row.purpose ?? (row.fork && !row.hadTurn ? 'a new fork' : 'a computer')}`, row.id);
      const host = world.host(row.nodeId);
      this.checkKept(host, row.id, host.pool.disks.get(row.id).history ?? { snapshots: [] });
    }
    if (!row.fork || before?.eventSequence || !row.eventSequence) return;
    const files = world.host(row.nodeId).pool.filesOf(row.id) ?? ['no disk'];
    this.requireFiles(row.fork.checkpoint, listOf(files), 'restores', 'the fork of');
    Object.assign(world.truth.computer(row.id), { files: [...files], untold: Cause.FORKED });
    world.reach('fork', row.id);
  }

  turnChanged(row, before) {
    const { world } = this;
    const { now } = world.scheduler;
    const [turn, computer] = [world.truth.turn(row.id), world.truth.computer(row.computerId)];
    if (before?.state === TurnState.BUSY) turn.workedUntil = now;
    if (row.state === TurnState.ENDED) turn.endedAt = now;
    if (before) return;
    const { untold, lastRestore } = computer;
    Object.assign(turn, { beganAt: now, lastRestore });
    computer.untold = undefined;
    if (!untold) return;
    const told = row.began.start === Start.RESTARTED && row.began.explanation?.cause === untold;
    world.check(told, 'restores', `${row.id} was not told of ${untold}`);
    world.reach(`turn told of ${untold}`);
  }

  namedChanged(row, before) {
    const { world } = this;
    const { truth, database } = world;
    const known = truth.checkpoint(row.name);
    if (!before) {
      world.check(known.takenAt === undefined, 'named', `${row.name} was taken twice`);
      known.takenAt = world.scheduler.now;
      if (row.requestId.startsWith('rescue')) known.rescued = world.losses.rescued(row);
    } else if (!row.gone) world.reach('named checkpoint outlived its computer', row.name);
    if (!row.gone) return;
    const holder = database.computers.get(row.holderId);
    const givenUp = truth.computer(holder.id).mayLoseWork;
    const excuses = {
      [Cause.REQUESTED]: known.deleteAsked,
      [Cause.NODE_LOST]: !known.savedAs && (givenUp || truth.lossAccepted.has(lastNodeOf(world, holder))),
      [Cause.CRASHED]: !known.savedAs && truth.computer(row.holderId).diskDeleted,
    };
    world.check(excuses[row.gone.cause], 'named', `${row.name} went as ${row.gone.cause}`);
    world.reach(`named checkpoint gone as ${row.gone.cause}`);
  }

  /** From the version at `from`, up to the first that was asked for after `to`, or restored after `restoredBy`. */
  private between(computerId, from, to, restoredBy) {
    const { versions } = this.world.truth.computer(computerId);
    const first = versions.findLastIndex(({ at }, index) => at < from || index === 0);
    const late = ({ askedAt, restore }, index) => index > first && askedAt > (restore ? restoredBy : to);
    const end = versions.findIndex(late);
    return versions.slice(first, end < 0 ? undefined : end).map(({ list }) => list);
  }
}
