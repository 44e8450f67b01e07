import { expect, test } from 'vitest';
import { recoveryOf } from './recovery.js';

const up = (row) => ({ row: { lost: false, ...row }, answering: true, silentMs: 0 });
const quiet = () => ({ ...up(), answering: false });
const lost = (row, silentMs = 300) => ({ row: { lost: true, lostAt: 1000, ...row }, answering: false, silentMs });

test.each([
  ['one that answers', [up(), lost(), lost()], 'UNSPECIFIED'],
  ['one that may be rebooting', [lost({}, 299), up(), up()], 'WAITING'],
  ['one that an earlier coordinator waited for', [lost({ fenced: true }, 1), up(), up()], 'OPEN'],
  ['one of three', [lost(), up(), up()], 'OPEN'],
  ['both of two', [lost(), lost()], 'OPEN'],
  ['half of four', [lost(), lost(), up(), up()], 'OPEN'],
  ['two of three', [lost(), lost({ lostAt: 1200 }), up()], 'HELD'],
  ['two of three, one of them not lost yet', [lost(), quiet(), up()], 'HELD'],
  [
    'two of three, whatever has joined since',
    [lost(), lost(), up(), up({ joinedAt: 1001 }), up({ joinedAt: 1001 })],
    'HELD',
  ],
  [
    'one of three, beside others that were lost long before',
    [lost(), lost({ lostAt: 1 }), lost({ lostAt: 2 }), up(), up()],
    'OPEN',
  ],
  ['one of three, though another was lost long after', [lost(), lost({ lostAt: 2000 }), up()], 'OPEN'],
  ['one that an operator has released', [lost({ recover: {} }), lost(), lost()], 'OPEN'],
  ['one that was released early', [lost({ recover: {} }, 10), up()], 'WAITING'],
])('%s', (_, fleet, recovery) => {
  expect(recoveryOf(fleet[0], () => fleet, { restoreAfterMs: 300 })).toBe(`RECOVERY_${recovery}`);
});
