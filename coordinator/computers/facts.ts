// What a node's report means for a computer and its turns.
import { Cause, ComputerState, TurnState, WaitReason } from '../../shared/api.js';
import { Fact, FactKind, type Report } from '../../shared/node-protocol.js';
import { Tally } from '../../shared/traffic.js';
import { explain, type Verdict } from '../explanations/explain.js';
import type { TurnRow } from '../store/rows.js';
import type { Timers } from '../timers.js';
import type { Change } from './change.js';
import { ask } from './questions.js';

type FactTimers = Pick<Timers, 'idleTimeoutMs' | 'askTimeoutMs'>;

const CRASHED: Verdict = { cause: Cause.CRASHED };
const OWN_EXITS = [Cause.EXITED, Cause.NETWORK_REFUSED, Cause.APPROVAL_PENDING];

/** Applies the facts that are new, so a report may come twice or late. */
export function applyReport(change: Change, report: Report, timers: FactTimers): void {
  const now = change.at;
  for (const fact of report.facts) {
    if (!isNew(change, fact)) continue;
    change.at = fact.time?.getTime() ?? now;
    const { runningSeconds, cpuSeconds = 0 } = fact;
    change.totals = runningSeconds === undefined ? undefined : { runningSeconds, cpuSeconds };
    applyFact(change, fact, timers);
    if (change.computer.state === ComputerState.ARCHIVED) return;
    change.update({ factSequence: Math.max(fact.sequence, change.computer.factSequence) });
  }
  [change.at, change.totals] = [now, undefined];
  if (report.sequence < change.computer.factSequence && !bootedAgain(change, report)) return;
  for (const fact of missedFacts(change, report)) applyFact(change, fact, timers);
  if (change.computer.state === ComputerState.ARCHIVED) return;
  if (report.sequence > change.computer.factSequence) change.update({ factSequence: report.sequence });
}

/** A power cut can set a node's numbering back, and nothing else in a report would tell of a restore. */
function isNew({ computer }: Change, { sequence, restore }: Fact): boolean {
  return sequence > computer.factSequence || (!!restore && !computer.restores?.some(({ id }) => id === restore.id));
}

/** Such a report is new whatever its sequence, since a power cut never sets the count of boots back. */
function bootedAgain({ computer }: Change, { state, boot }: Report): boolean {
  return state === ComputerState.RUNNING && boot > computer.boot;
}

/** Facts that bring the row in line with the host's state. They differ after a restored backup or a node's power cut. */
function missedFacts(change: Change, report: Report): Fact[] {
  const { computer } = change;
  const { state, size, boot } = report;
  const fact = (kind: FactKind, cause?: Cause): Fact =>
    Fact.fromPartial({ kind, size, boot, explanation: cause && { cause } });
  const facts = size === computer.size ? [] : [fact(FactKind.RESIZED)];
  if (state === computer.state && !bootedAgain(change, report)) return facts;
  if (state === ComputerState.RUNNING) facts.push(fact(FactKind.STARTED));
  if (state === ComputerState.HIBERNATED) facts.push(fact(FactKind.HIBERNATED, Cause.IDLE));
  const copied = computer.fork && computer.state === ComputerState.STARTING;
  if (state === ComputerState.STOPPED) facts.push(fact(copied ? FactKind.COPIED : FactKind.STOPPED, Cause.CRASHED));
  if (state === ComputerState.DISCARDED) facts.push(fact(FactKind.VANISHED));
  return facts;
}

function onlyOpenTurn({ openTurns }: Change): TurnRow | undefined {
  return openTurns.length === 1 ? openTurns[0] : undefined;
}

function applyFact(change: Change, fact: Fact, timers: FactTimers): void {
  if (change.computer.state === ComputerState.DISCARDED || change.computer.state === ComputerState.ARCHIVED) return;
  const verdict = fact.explanation ?? CRASHED;
  const turn = change.openTurn(fact.turnId);
  switch (fact.kind) {
    case FactKind.STARTED: {
      // A power cut can set a node's numbering back, so that its report of the stop looks like one already applied.
      const { state, boot } = change.computer;
      const hadProcesses = state === ComputerState.RUNNING || state === ComputerState.HIBERNATED;
      if (hadProcesses && fact.boot > boot) change.stopped(CRASHED);
      return change.started(fact.boot, fact.setAside);
    }
    case FactKind.HIBERNATED: {
      // Uses are not committed one by one, so a restart forgets them. The deadline shows when the last one was.
      const usedAt = change.at - (verdict.cause === Cause.IDLE ? timers.idleTimeoutMs : 0);
      change.update({ usedAt: Math.max(change.computer.usedAt, usedAt) });
      return change.hibernated(verdict);
    }
    case FactKind.STOPPED:
      return change.stopped(verdict);
    case FactKind.COPIED:
      return change.copied(fact.boot);
    case FactKind.RESTORED:
      return fact.restore && change.restored(fact.restore, verdict);
    case FactKind.RESIZED:
      change.meter();
      change.update({ size: fact.size });
      return change.emit('computer.resized', {
        explanation: explain(change.computer.locale, 'resized', {
          cause: fact.explanation?.cause ?? Cause.REQUESTED,
          size: fact.size,
        }),
      });
    case FactKind.VANISHED:
      return change.vanished();
    case FactKind.MEMORY_WARNING: {
      const { usage, thresholdPercent } = fact;
      return change.emit('memory.warning', { usage, thresholdPercent, turn: onlyOpenTurn(change) });
    }
    case FactKind.MEMORY_EXHAUSTED: {
      const isCommand = verdict.memoryKill?.processId && !fact.service;
      const subject =
        fact.service === 'browser' || fact.service === 'screen' ? 'browser' : isCommand ? 'command' : 'process';
      const explanation = explain(change.computer.locale, subject, verdict);
      change.ranOutOfMemory(explanation);
      const { peakBytes = 0, limitBytes = 0 } = verdict.memoryKill ?? {};
      for (const open of change.openTurns) {
        change.updateTurn(open, {
          lastMemoryKill: explanation,
          peakBytes: Math.max(open.peakBytes ?? 0, peakBytes),
          killedAtBytes: Math.max(open.killedAtBytes ?? 0, verdict.cause === Cause.OUT_OF_MEMORY ? limitBytes : 0),
        });
      }
      const concerned = change.openTurn(fact.turnId) ?? onlyOpenTurn(change);
      return change.emit('memory.exhausted', { usage: fact.usage, explanation, turn: concerned });
    }
    case FactKind.DISK_EXHAUSTED: {
      const explanation = explain(change.computer.locale, 'write', verdict);
      return change.emit('disk.exhausted', { explanation, turn: turn ?? onlyOpenTurn(change) });
    }
    case FactKind.DRIVER_EXITED: {
      const byItself = fact.exitCode === 0 ? Cause.COMPLETED : Cause.FAILED;
      const cause = OWN_EXITS.includes(verdict.cause) ? byItself : verdict.cause;
      if (turn) change.endTurn(turn, { ...verdict, cause }, fact.exitCode);
      return;
    }
    case FactKind.PAUSE_ASKED: {
      // The node repeats a pause after it restarts, and one may cross the answer to it.
      if (!turn || turn.pauseId === fact.pauseId || turn.resumed?.pauseId === fact.pauseId) return;
      const reason = fact.waitReason === WaitReason.CREDENTIAL ? fact.waitReason : WaitReason.APPROVAL;
      const alreadyWaits = turn.state === TurnState.WAITING && !turn.pauseId && turn.waitReason === reason;
      if (alreadyWaits) change.updateTurn(turn, { pauseId: fact.pauseId });
      else change.pauseTurn(turn, reason, fact.pauseId);
      return;
    }
    case FactKind.ASKED:
      return turn && fact.question && ask(change, turn, fact.question, timers.askTimeoutMs);
    case FactKind.TRAFFIC:
      // Nothing tells whose it was on a shared computer, so each of its open turns has it all.
      for (const open of change.openTurns)
        change.updateTurn(open, { hosts: new Tally([...(open.hosts ?? []), ...fact.traffic]).take() });
      return;
    case FactKind.SCREEN_STARTED:
      return change.screenStarted(fact.screenId);
    case FactKind.SCREEN_STOPPED:
      return change.screenStopped(explain(change.computer.locale, 'browser', verdict, fact.exitCode));
    case FactKind.UNSPECIFIED:
    case FactKind.UNRECOGNIZED:
      return;
  }
}
