import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Cause, ComputerState, RefusalReason, Start, TurnState, WaitReason } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import { FactKind, Report } from '../../shared/node-protocol.js';
import { Change } from './change.js';
import { applyReport } from './facts.js';

const TIMERS = { idleTimeoutMs: 1000, askTimeoutMs: 2000 };
const row = {
  id: 'c1',
  size: '1cpu-1gb',
  state: ComputerState.RUNNING,
  boot: 1,
  factSequence: 0,
  eventSequence: 1,
  locale: '',
  usedAt: 0,
};
const STATE_AFTER = {
  [FactKind.STARTED]: ComputerState.RUNNING,
  [FactKind.HIBERNATED]: ComputerState.HIBERNATED,
  [FactKind.STOPPED]: ComputerState.STOPPED,
};

function withTurn() {
  const change = new Change(row, [], 0);
  change.beginTurn({ id: 't', position: 1, conversationId: 'c', began: { start: Start.CLEAN } });
  return change;
}

/** What the node would report with these facts told, and the first few acknowledged. */
function reportOf(kinds, acknowledged = 0) {
  const facts = kinds.map((kind, at) => ({
    ...{ kind, sequence: at + 1, time: new Date(at), size: row.size, boot: 1, turnId: 't', pauseId: `p${at}` },
    explanation: { cause: Cause.CRASHED },
    question: { host: `h${at % 3}.test` },
    traffic: [{ host: 'a.test', connections: 1 }],
  }));
  const state = kinds.map((kind) => STATE_AFTER[kind]).findLast(Boolean) ?? row.state;
  return Report.fromPartial({
    state,
    size: row.size,
    boot: 1,
    sequence: kinds.length,
    facts: facts.slice(acknowledged),
  });
}

test('reports that come late, twice or not at all tell the same story, and end a turn at most once', () => {
  const kind = fc.constantFrom(
    ...Object.keys(STATE_AFTER),
    FactKind.MEMORY_WARNING,
    FactKind.DRIVER_EXITED,
    FactKind.PAUSE_ASKED,
    FactKind.ASKED,
    FactKind.TRAFFIC,
  );
  fc.assert(
    fc.property(fc.array(kind, { maxLength: 12 }), fc.array(fc.nat(12)), (kinds, deliveries) => {
      const [once, unreliably] = [withTurn(), withTurn()];
      applyReport(once, reportOf(kinds), TIMERS);
      for (const upTo of [...deliveries, kinds.length]) applyReport(unreliably, reportOf(kinds.slice(0, upTo)), TIMERS);
      expect([unreliably.events, unreliably.openTurns]).toEqual([once.events, once.openTurns]);
      expect(once.events.filter(({ type }) => type === 'turn.ended').length).toBeLessThanOrEqual(1);
    }),
  );
});

test('a state that no fact accounts for is believed', () => {
  const change = withTurn();
  applyReport(change, reportOf([FactKind.STOPPED], 1), TIMERS);
  expect([change.computer.state, change.turnStates.at(-1).state]).toEqual([ComputerState.STOPPED, TurnState.ENDED]);
});

test.each([
  ['its start is reported', [{ kind: FactKind.STARTED, sequence: 1, size: row.size, boot: 2 }]],
  ['its numbering was set back', []],
])('a new boot ends the busy turns of the last one, if %s', (_, facts) => {
  const change = withTurn();
  if (facts.length === 0) change.update({ factSequence: 5 });
  applyReport(change, Report.fromPartial({ state: row.state, size: row.size, boot: 2, sequence: 1, facts }), TIMERS);
  expect(change.events.slice(1).map(({ type }) => type)).toEqual(['computer.stopped', 'turn.ended', 'computer.woke']);
  expect(change.turnStates.at(-1).explanation.cause).toBe(Cause.CRASHED);
  expect(change.computer).toMatchObject({ state: ComputerState.RUNNING, boot: 2 });
});

test('a pause that the node repeats after its answer does not pause the turn again', () => {
  const change = withTurn();
  change.resumeTurn(change.pauseTurn(change.openTurn('t'), WaitReason.APPROVAL, 'p0'), {
    start: Start.CONTINUED,
    resumeId: '',
  });
  applyReport(change, reportOf([FactKind.PAUSE_ASKED]), TIMERS);
  expect(change.openTurn('t').state).toBe(TurnState.BUSY);
});

function tell(change, ...facts) {
  const { factSequence } = change.computer;
  const numbered = facts.map((fact, at) => ({ ...fact, turnId: 't', sequence: factSequence + at + 1 }));
  applyReport(change, Report.fromPartial({ ...row, sequence: factSequence + facts.length, facts: numbered }), TIMERS);
}
const asked = (host) => ({ kind: FactKind.ASKED, time: new Date(5), question: { host, port: 443 } });
const traffic = (host) => ({ kind: FactKind.TRAFFIC, traffic: [{ host, port: 443, connections: 1, sentBytes: 10 }] });

test('a turn has one question for each host, and only so many without an answer', () => {
  const change = withTurn();
  const hosts = Array.from({ length: LIMITS.questions.unanswered + 1 }, (_, index) => `h${index}.test`);
  tell(change, ...[hosts[0], ...hosts].map(asked));
  const { questions, version } = change.openTurn('t');
  expect(questions.map(({ host }) => host)).toEqual(hosts.slice(0, -1));
  expect(change.events.slice(1).map(({ question }) => question)).toEqual(questions);
  expect([questions[0].heldUntil, version]).toEqual([5 + TIMERS.askTimeoutMs, 1]);
});

test('a question that a pause overtakes is kept, since its node does not raise it twice', () => {
  const change = withTurn();
  change.pauseTurn(change.openTurn('t'), WaitReason.APPROVAL);
  tell(change, asked('a.test'));
  expect(change.openTurn('t').questions).toMatchObject([{ host: 'a.test' }]);
});

test('traffic adds up by host in each open turn', () => {
  const change = withTurn();
  tell(change, traffic('a.test'));
  change.beginTurn({ id: 'later', position: 2, conversationId: 'd', began: { start: Start.CONTINUED } });
  tell(change, traffic('b.test'), traffic('a.test'));
  const sent = (id) => change.openTurn(id).hosts.map(({ host, sentBytes }) => `${host} ${sentBytes}`);
  expect(sent('t')).toEqual(['a.test 20', 'b.test 10']);
  expect(sent('later')).toEqual(['b.test 10', 'a.test 10']);
});

test.each([Cause.NETWORK_REFUSED, Cause.APPROVAL_PENDING])('a driver that exits as %s fails its turn', (cause) => {
  const change = withTurn();
  const refusals = { hosts: [{ host: 'a.test', port: 443, reason: RefusalReason.NOT_LISTED }] };
  tell(change, { kind: FactKind.DRIVER_EXITED, exitCode: 1, explanation: { cause, refusals } });
  expect(change.turnStates.at(-1).explanation).toMatchObject({ cause: Cause.FAILED, refusals });
});
