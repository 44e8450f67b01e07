import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Cause, ComputerState } from '../../shared/api.js';
import { sizeNamed } from '../../shared/sizes.js';
import { plan } from './plan.js';
import { fromStored, newRecord, reservedBytes, toStored } from './record.js';
import { reported } from './state.js';

const [SMALL, SIZE, LARGE] = ['1cpu-512mb', '1cpu-1gb', '2cpu-2gb'].map(sizeNamed);
const [running, hibernated, stopped] = ['running', 'hibernated', 'stopped'].map((is) => ({ is }));
const hibernating = { is: 'hibernating', from: running, cause: Cause.IDLE };
const stopping = { is: 'stopping', from: hibernated, cause: Cause.EVICTED };
const RUN = { to: 'run', heldIds: [] };
const PERMIT = { to: 'permit', permits: { revision: 'r' } };
const FRESH = newRecord('c', SIZE);
const USUAL = { ...FRESH, image: 'image', pid: 7, firewall: 'none', diskBytes: FRESH.terms.diskBytes };

function next(wish, state, seen = {}, changes = {}) {
  const record = { ...USUAL, ...changes, state };
  return plan(wish, record, { taken: [], guest: 'connected', reservedBytes: reservedBytes(record), ...seen });
}
const after = (...steps) => ({ taken: steps.map((name) => ({ do: name })) });
const due = (...steps) => ({ permitsDue: true, ...after(...steps) });
const looked = (state, pid = 7, hasDisk = true) => ({
  taken: [{ do: 'look' }],
  look: { container: state && { state, pid }, hasDisk },
});

test.each([
  ['memory comes before a boot', RUN, stopped, {}, { do: 'reserve', bytes: SIZE.memoryBytes }],
  ['a hibernated one has its memory already', { to: 'wake' }, hibernated, {}, { do: 'unpause' }],
  ['one in swap needs room again', { to: 'wake' }, { ...hibernated, heldBytes: 1 }, {}, { do: 'reserve' }],
  ['a call does not start a sealed one', { to: 'wake' }, { ...stopped, sealed: true }, {}, { do: 'refuse' }],
  ['a turn does', RUN, { ...stopped, sealed: true }, {}, { do: 'seal', sealed: false }],
  ['a warm one that died still gets its size', { ...RUN, size: LARGE }, { is: 'new' }, {}, { size: LARGE }],
  ['one that died as it booted', RUN, stopped, after('boot', 'connect', 'stop'), { do: 'refuse' }],
  [
    'one that was stopped to enlarge its disk is booted again',
    RUN,
    stopped,
    { taken: [{ do: 'boot' }, { do: 'connect' }, { do: 'stop', cause: Cause.REQUESTED }] },
    { do: 'reserve' },
  ],
  ['a turn renews', RUN, running, {}, { do: 'renew' }],
  ['a call does not', { to: 'wake' }, running, {}, undefined],
  ['it hibernates at its deadline', { to: 'tick' }, running, { deadlinePassed: true }, { cause: Cause.IDLE }],
  ['a lost answer is looked into first', RUN, hibernating, {}, { do: 'look' }],
  ['a pause that landed', RUN, hibernating, looked('paused'), { do: 'adopt', as: 'hibernated' }],
  ['a pause that did not', RUN, hibernating, looked('running'), { do: 'adopt', as: 'running' }],
  ['a stop that landed keeps its cause', RUN, stopping, looked(undefined), { do: 'stop', cause: Cause.EVICTED }],
  [
    'a death during a pause is not blamed on the pause',
    RUN,
    hibernating,
    looked('exited'),
    { do: 'stop', cause: undefined },
  ],
  ['a container that someone restarted', { to: 'check' }, running, looked('running', 8), { do: 'stop' }],
  ['a container with no boot', { to: 'check' }, stopped, looked('exited'), { do: 'remove container' }],
  ['a deleted disk', { to: 'check' }, running, looked('running', 7, false), { do: 'record files lost' }],
  ['a lost guest is tried once', RUN, running, { guest: 'lost' }, { do: 'connect' }],
  ['and then given up', RUN, running, { guest: 'lost', taken: [{ do: 'connect' }] }, { do: 'stop' }],
  ['shrinking stops it', { to: 'resize', size: SMALL }, running, {}, { do: 'stop', cause: Cause.REQUESTED }],
  ['enlarging needs room', { to: 'resize', size: LARGE }, running, {}, { do: 'reserve', bytes: LARGE.memoryBytes }],
  [
    'a filling host spares one that has since got a disk',
    { to: 'stop', onlyIf: 'running without a disk' },
    running,
    {},
    undefined,
  ],
  ['an eviction spares one that woke', { to: 'stop', onlyIf: 'hibernated' }, running, {}, undefined],
  ['a disk that has arrived', { to: 'arrive', by: {} }, stopped, { taken: [{ do: 'accept disk' }] }, undefined],
  ['permits are taken before a boot', { ...RUN, permits: {} }, stopped, {}, { do: 'take permits' }],
  ['and applied before a wake', { to: 'wake' }, hibernated, due(), { do: 'apply permits' }],
  ['which a failure to trust does not hold up', { to: 'wake' }, hibernated, due('apply permits'), { do: 'unpause' }],
  ['and again once its guest runs', RUN, running, due('apply permits', 'unpause'), { do: 'apply permits' }],
  ['a hibernated one gets new permits', PERMIT, hibernated, due('take permits'), { do: 'apply permits' }],
  ['and is not woken for them', PERMIT, hibernated, after('take permits', 'apply permits'), undefined],
  ['they do not wait for Docker', PERMIT, hibernating, {}, { do: 'take permits' }],
  ['or for a lost guest', PERMIT, running, { ...due('take permits'), guest: 'lost' }, { do: 'apply permits' }],
  ['but a boot that has run on is found first', PERMIT, running, { guest: 'none' }, { do: 'look' }],
  ['trust is tried again at a tick', { to: 'tick' }, running, due(), { do: 'apply permits' }],
  ['a lost proxy is mended', { to: 'tick' }, running, { proxyLost: true }, { do: 'set firewall' }],
  ['before a wake too', { to: 'wake' }, hibernated, { proxyLost: true }, { do: 'set firewall' }],
  ['once for a wish', { to: 'wake' }, running, { proxyLost: true, ...after('set firewall') }, undefined],
])('%s', (_, wish, state, seen, step) => {
  expect(next(wish, state, seen)).toEqual(step && expect.objectContaining(step));
});

const anyState = fc.constantFrom(
  ...['new', 'warm', 'arriving', 'abandoned', 'discarded'].map((is) => ({ is })),
  ...[running, hibernated, stopped, hibernating, stopping, { is: 'booting', from: stopped }],
  ...[
    { ...hibernated, idle: true, heldBytes: 5 },
    { ...stopped, sealed: true },
  ],
);

test('nothing runs before its firewall is set and its memory reserved, and only a wish to run makes it run', () => {
  const wishes = fc.constantFrom('run', 'wake', 'tick', 'hibernate', 'check', 'seal');
  fc.assert(
    fc.property(anyState, wishes, fc.boolean(), fc.boolean(), (state, to, reserved, firewall) => {
      const seen = { reservedBytes: reserved ? SIZE.memoryBytes : 0 };
      const step = next({ to }, state, seen, { firewall: firewall ? 'none' : 'internet' })?.do;
      if (['boot', 'assign', 'unpause'].includes(step)) expect([reserved, /run|wake/.test(to)]).toEqual([true, true]);
      if (['assign', 'unpause'].includes(step)) expect(firewall).toBe(true);
    }),
    { numRuns: 1000 },
  );
});

test('a stored record keeps its state, and one that never ran is abandoned', () => {
  fc.assert(
    fc.property(anyState, (state) => {
      const loaded = fromStored(JSON.parse(JSON.stringify(toStored({ ...USUAL, state }))));
      const neverRan = reported(state) === ComputerState.STARTING;
      const expected = neverRan ? { is: 'abandoned' } : state.is === 'booting' ? state.from : state;
      expect(loaded).toEqual({ ...USUAL, state: expected });
    }),
  );
});

test('a restore changes nothing until it is staged, then comes before any wish, and happens once', () => {
  const [wish, restoring] = [
    { to: 'restore', id: 'r' },
    { id: 'r', cause: Cause.UNDONE },
  ];
  expect(next(wish, running)).toMatchObject({ do: 'stage restore' });
  expect(next({ to: 'wake' }, hibernated, {}, { restoring })).toEqual({ do: 'stop', cause: Cause.UNDONE });
  expect(next(RUN, stopped, {}, { restoring })).toEqual({ do: 'finish restore' });
  expect(next(wish, running, {}, { lastRestoreId: 'r' })).toBeUndefined();
});
