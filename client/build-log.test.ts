import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LIMITS } from '../shared/limits.js';
import { BuildLog } from './build-log.js';

/** What is passed on from these streams, each a build's id and then its pieces of log. */
function passed(...streams) {
  const log = new BuildLog();
  return streams
    .flatMap(([buildId, ...pieces]) => (log.rewind(), pieces.map((piece) => log.take(buildId, piece))))
    .join('');
}

test('a log comes once, wherever its streams break and however they are cut', () => {
  const places = fc.array(fc.nat(40)).map((all) => all.sort((a, b) => a - b));
  fc.assert(
    fc.property(fc.stringMatching(/^[ab\n]{0,40}$/), fc.array(places), places, (text, broken, last) => {
      const stream = (ends) => ['b', ...ends.map((end, at) => text.slice(ends[at - 1] ?? 0, end))];
      expect(passed(...broken.map(stream), stream([...last, 40]))).toBe(text);
    }),
  );
});

test('a long log comes once, though the coordinator has dropped its start', () => {
  const lines = Array.from({ length: 200_000 }, (_, number) => `line ${number}\n`);
  const whole = lines.join('');
  const again = `${whole}more\n`.slice(-LIMITS.setup.logCharacters);
  expect(passed(['b', ...lines], ['b', '', again]).slice(whole.length)).toBe('more\n');
});

test('the log of another build comes whole, and that of a second run from where it differs', () => {
  expect(passed(['a', 'one\n'], ['b', 'one\n', 'two\n'])).toBe('one\none\ntwo\n');
  const second = ['a', 'one\n', 'at 2\n', 'end\n'];
  expect(passed(['a', 'one\n', 'at 1\n'], second, second)).toBe('one\nat 1\nat 2\nend\n');
  expect(passed(['a', 'at 1\n'], ['a', 'at 2\n'], ['a', 'at 2\nend\n'])).toBe('at 1\nat 2\nend\n');
});
