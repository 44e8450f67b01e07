import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Sender } from 'ws';
import { answerFilter, pollOf, socketFilter } from './activity.js';
import { LongPolls } from '../long-polls.js';

const frame = (text, opcode = 1) => Buffer.concat(Sender.frame(Buffer.from(text), { fin: true, mask: true, opcode }));
const answers = (parts, headers = {}) => parts.map((part) => Buffer.from(part)).map(answerFilter({ headers }));
const messages = (texts, url = '/') => texts.map((text) => frame(text)).map(socketFilter({ headers: {}, url }));

test.each([
  '\n',
  ': ping - 2026-01-01 10:00:00\r\n\r\n',
  'event: ping\ndata: 17\n\n',
  'data: ping\n\n',
  'data: {"type": "heartbeat", "at": 17}\n\n',
])('%j in an open-ended answer is no news', (part) => {
  expect([answers([part]), answers([part], { 'content-length': '999' })]).toEqual([[false], [true]]);
});

test('an event is news, after a heartbeat too, unless it repeats the last', () => {
  expect(answers(['data: 1\n\n', 'data: 2\n\n', 'data: 2\n\n'])).toEqual([true, true, false]);
  expect(answers([':\n\ndata: 3\n\n', 'event: ping\n\ndata: 4\n\n', 'data: ping me later\n\n'])).toEqual([
    true,
    true,
    true,
  ]);
});

test("a socket's heartbeats stop counting after the first, and a person's repeated keys never do", () => {
  for (const beat of ['ping', '{"event":"ping","page":"/"}', '[null,"7","phoenix","heartbeat",{}]', '{"type":6}\x1e'])
    expect(messages([beat, beat, 'hello'])).toEqual([true, false, true]);
  expect(messages(['3', '3', '42["hi"]'], '/socket.io/?EIO=4')).toEqual([true, false, true]);
  expect(socketFilter({ headers: {} })(frame('', 9))).toBe(false);
  fc.assert(
    fc.property(fc.string({ unit: 'binary-ascii', maxLength: 3 }), (keys) => messages([keys, keys]).every(Boolean)),
  );
});

test('a long poll is a GET by a script that follows a long wait for the same path', () => {
  const poll = (url, more) => pollOf({ method: 'GET', url, headers: { 'sec-fetch-dest': 'empty' }, ...more });
  const polls = new LongPolls();
  polls.note(poll('/poll?at=1'), 30_000);
  const next = [poll('/poll?at=2'), poll('/other'), poll('/poll', { method: 'POST' }), poll('/poll', { headers: {} })];
  expect(next.map((each) => polls.recent(30_010).includes(each))).toEqual([true, false, false, false]);
  expect(polls.recent(40_000)).toEqual([]);
});
