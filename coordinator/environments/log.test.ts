import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LIMITS } from '../../shared/limits.js';
import { BuildLog } from './log.js';

const SECRETS = ['aabaab-é', 'line one\nline two', 'line one\nline two and more'];

test('a secret is masked wherever the output is cut, and a replay adds nothing', () => {
  const pieces = fc.array(fc.constantFrom(...SECRETS, 'a', 'ab', 'line one\n', '😀', ' '));
  fc.assert(
    fc.property(pieces, fc.integer({ min: 1, max: 9 }), (parts, step) => {
      const [log, output] = [new BuildLog(), Buffer.from(parts.join(''))];
      for (const end of [output.length >> 1, output.length])
        for (let at = 0; at < end; at += step)
          log.add('stdout', output.subarray(at, Math.min(end, at + step)), at, SECRETS);
      log.close();
      const masked = SECRETS.toReversed().reduce((text, secret) => text.replaceAll(secret, '***'), parts.join(''));
      expect(log.from(0)).toBe(masked);
    }),
  );
});

test('only its end is kept, and a reader that fell behind goes on from there', () => {
  const [log, most] = [new BuildLog(), LIMITS.setup.logCharacters];
  log.add('stdout', Buffer.from(`${'x'.repeat(most)}end`), 0, []);
  expect([log.length, log.from(1).length, log.from(most)]).toEqual([most + 3, most, 'end']);
});
