import fc from 'fast-check';
import { expect, test } from 'vitest';
import { RfbGate } from './rfb-gate.js';

const HANDSHAKE = [...Buffer.from('RFB 003.008\n'), 1, 1];
const bytes = (length) => fc.array(fc.nat(255), { minLength: length, maxLength: length });
const message = (role, head, length) => bytes(length).map((rest) => ({ role, bytes: [...head, ...rest] }));
const messages = fc.array(
  fc.oneof(
    message('look', [0], 19),
    message('look', [2, 0, 0, 2, 0], 7),
    message('look', [3], 9),
    message('look', [248, 0, 0, 0, 0, 0, 0, 0, 8], 8),
    message('input', [4], 7),
    message('input', [5], 5),
    message('input', [6, 0, 0, 0, 255, 255, 255, 248], 8),
    message('input', [255], 11),
    message('drop', [251, 0, 0, 0, 0, 0, 1, 0], 16),
  ),
);

test('however the stream is cut, a watcher passes only what looks, and a controller its input too', () => {
  fc.assert(
    fc.property(messages, fc.integer({ min: 1, max: 40 }), fc.boolean(), (sent, piece, control) => {
      const gate = new RfbGate(control);
      const stream = Buffer.from([...HANDSHAKE, ...sent.flatMap((each) => each.bytes)]);
      const passed = [];
      for (let at = 0; at < stream.length; at += piece) passed.push(gate.push(stream.subarray(at, at + piece)));
      const allowed = sent.filter(({ role }) => role === 'look' || (control && role === 'input'));
      expect(passed.flatMap(({ data }) => [...data])).toEqual([...HANDSHAKE, ...allowed.flatMap((each) => each.bytes)]);
      expect(passed.some(({ acted }) => acted)).toBe(
        allowed.some((each) => each.role === 'input' && each.bytes[0] !== 6),
      );
    }),
  );
});

test.each([
  ['an older version, whose handshake has another length', Buffer.from('RFB 003.003\n')],
  ['an unknown message', [...HANDSHAKE, 250, 0, 0, 0]],
  ['a huge clipboard', [...HANDSHAKE, 6, 0, 0, 0, 127, 0, 0, 0]],
])('%s is refused', (_, data) => {
  expect(() => new RfbGate(true).push(Buffer.from(data))).toThrow('RFB');
});
