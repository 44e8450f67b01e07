// Is the cause that was given for an end the true one?
import { parseKeepFiles } from '../../coordinator/agents/keeping.js';
import { Cause, TurnState } from '../../shared/api.js';

/** A warning is timed before it is committed. */
const WARNING_COMMIT_MS = 50;

/** Long waits outlast restarts, so they are timed by the wall clock, and may be short by as much as that has jumped. */
export function hasPassed({ scheduler, truth }, since, ms) {
  return scheduler.now - since + truth.jumpedMs >= ms;
}

export function lastNodeOf({ truth }, { id, nodeId }) {
  return nodeId || truth.computer(id).lastNodeId;
}

/** The shortest keeping time that the computer's agent may have had a moment ago. */
function keepMsOf({ truth, timers }, { agentId }) {
  const { versions, replaced } = truth.settings;
  const recent = agentId === 'own' ? versions.slice(Math.max(0, replaced - 1)) : [{}];
  return Math.min(...recent.map(({ keepFiles = '' }) => parseKeepFiles(keepFiles) ?? timers.discardAfterMs));
}

/** It was warned since its last use, half its keeping time ago, and the time that the warning named has come. */
export function wasWarned(world, computer) {
  const { warning, usedAt } = world.truth.computer(computer.id);
  if (!warning || warning.at + world.truth.jumpedMs < usedAt) return false;
  const aheadMs = Math.max(keepMsOf(world, computer) / 2, warning.aheadMs);
  return hasPassed(world, warning.at - WARNING_COMMIT_MS, aheadMs);
}

export function isTrueOfTurn(world, turn, before) {
  const { truth, timers, database, active } = world;
  const { causes, driverSignals, waitingSince, firstRun } = truth.turn(turn.id);
  const computer = database.computers.get(turn.computerId);
  const { runs, discardAsked } = truth.computer(computer.id);
  const { cause } = turn.explanation;
  if (cause === Cause.CRASHED && truth.computer(computer.id).diskDeleted) return true;
  switch (cause) {
    case Cause.CANCELLED: {
      const undone = truth.computer(computer.id).lastRestore !== truth.turn(turn.id).lastRestore;
      return causes.has(cause) || (undone && before.state === TurnState.WAITING);
    }
    case Cause.COMPLETED:
    case Cause.FAILED:
      return causes.has(cause);
    case Cause.CRASHED:
    case Cause.OUT_OF_MEMORY:
    case Cause.HOST_DISK_FULL:
      return causes.has(cause) || runs.slice(firstRun).some(({ fates }) => fates.has(cause));
    case Cause.HOST_OUT_OF_MEMORY:
      // The kernel's kill at a limit that the node had no room to raise.
      if (!truth.settings.versions.some(({ maxSize }) => maxSize)) return false;
      return (
        causes.has(Cause.OUT_OF_MEMORY) || runs.slice(firstRun).some(({ fates }) => fates.has(Cause.OUT_OF_MEMORY))
      );
    case Cause.NO_SIGNAL:
      // Whatever kept a working driver from being heard is an excuse, or a cause of its own.
      return !driverSignals && active.hearing.silenceOf(turn.id) >= timers.signalTimeoutMs;
    case Cause.NODE_LOST:
      // With an object store, a computer whose disk has vanished goes on as if its host had.
      if (computer.saved && truth.computer(computer.id).diskDeleted) return true;
      return truth.removed.has(lastNodeOf(world, computer)) || truth.turn(turn.id).nodeWasLost === true;
    case Cause.EXPIRED:
      return before.state === TurnState.WAITING && hasPassed(world, waitingSince, timers.waitTimeoutMs);
    // sandboxes.ts judges its time.
    case Cause.TIMED_OUT:
      return !!computer.sandbox;
    case Cause.SUPERSEDED: {
      const isRival = ({ turnId, conversationId }) => turnId !== turn.id && conversationId === turn.conversationId;
      return before.state === TurnState.WAITING && truth.begins(turn).some(isRival);
    }
    case Cause.REQUESTED:
      if (computer.sandbox && !world.sandboxes.wasGiven(computer)) return true;
      return discardAsked || truth.deletedAgents.has(turn.agentId) || world.erasures.dooms(computer);
    default:
      // A busy turn's computer is never stopped for being idle or for room.
      return false;
  }
}

/** Files go only at a caller's wish, on expiry, at a sandbox's timeout, or with a disk or a node that an operator removed. */
export function mayLoseFiles(world, computer) {
  const { truth, database } = world;
  const { discardAsked, usedAt, diskDeleted } = truth.computer(computer.id);
  const isNew = (turnId) =>
    !database.turns.has(turnId) || world.erasures.took({ id: database.turns.get(turnId).computerId });
  switch (computer.explanation.cause) {
    case Cause.REQUESTED:
      if (truth.deletedAgents.has(computer.agentId) || world.erasures.dooms(computer)) return true;
      if (computer.sandbox && !world.sandboxes.wasGiven(computer)) return true;
      return discardAsked || truth.begins(computer).some(({ clean, turnId }) => clean && isNew(turnId));
    case Cause.EXPIRED:
      return hasPassed(world, usedAt, keepMsOf(world, computer));
    case Cause.NODE_LOST:
      // losses.ts judges one that was never saved, and is on no node now.
      return truth.removed.has(computer.nodeId) || (!computer.nodeId && !computer.saved);
    case Cause.CRASHED:
      return diskDeleted;
    case Cause.TIMED_OUT:
      return !!computer.sandbox;
    default:
      return false;
  }
}
