import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Cause, ComputerState, Start, TurnState, WaitReason } from '../../shared/api.js';
import { FactKind, Report } from '../../shared/node-protocol.js';
import { Change } from './change.js';
import { applyReport } from './facts.js';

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
  );
  fc.assert(
    fc.property(fc.array(kind, { maxLength: 12 }), fc.array(fc.nat(12)), (kinds, deliveries) => {
      const [once, unreliably] = [withTurn(), withTurn()];
      applyReport(once, reportOf(kinds), 1000);
      for (const upTo of [...deliveries, kinds.length]) applyReport(unreliably, reportOf(kinds.slice(0, upTo)), 1000);
      expect(unreliably.events).toEqual(once.events);
      expect(once.events.filter(({ type }) => type === 'turn.ended').length).toBeLessThanOrEqual(1);
    }),
  );
});

test('a state that no fact accounts for is believed', () => {
  const change = withTurn();
  applyReport(change, reportOf([FactKind.STOPPED], 1), 1000);
  expect([change.computer.state, change.turnStates.at(-1).state]).toEqual([ComputerState.STOPPED, TurnState.ENDED]);
});

test.each([
  ['its start is reported', [{ kind: FactKind.STARTED, sequence: 1, size: row.size, boot: 2 }]],
  ['its numbering was set back', []],
])('a new boot ends the busy turns of the last one, if %s', (_, facts) => {
  const change = withTurn();
  if (facts.length === 0) change.update({ factSequence: 5 });
  applyReport(change, Report.fromPartial({ state: row.state, size: row.size, boot: 2, sequence: 1, facts }), 1000);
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
  applyReport(change, reportOf([FactKind.PAUSE_ASKED]), 1000);
  expect(change.openTurn('t').state).toBe(TurnState.BUSY);
});
