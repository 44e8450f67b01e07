import fc from 'fast-check';
import { expect, test } from 'vitest';
import { kindOf } from './greeting.js';

const GREETINGS = [
  ['GET / HTTP/1.1\r\nHost: a.test\r\n\r\n', 'http'],
  ['\r\nPOST /x HTTP/1.0\n', 'http'],
  ['GET key\r\n', 'other'],
  ['PRI * HTTP/2.0\r\n', 'other'],
  ['SSH-2.0-OpenSSH\r\n', 'ssh'],
  ['\x16\x03\x01', 'tls'],
  ['\0\0\0\x08\x04\xd2\x16\x2f', 'other'],
];

test('a greeting is of the same kind however few of its bytes have come', () => {
  for (const [text, kind] of GREETINGS) expect(kindOf(Buffer.from(text, 'latin1'))).toBe(kind);
  fc.assert(
    fc.property(fc.constantFrom(...GREETINGS), fc.nat(), ([text, kind], cut) =>
      [undefined, kind].includes(kindOf(Buffer.from(text.slice(0, 1 + (cut % text.length)), 'latin1'))),
    ),
  );
});

test('a line without an end is not waited for without limit', () => {
  expect(kindOf(Buffer.from(`GET /${'a'.repeat(70_000)}`))).toBe('other');
});
