import { expect, test } from 'vitest';
import { Cause } from '../../shared/api.js';
import { GIB } from '../../shared/units.js';
import { explain } from './explain.js';

const memoryKill = { size: '4cpu-8gb', limitBytes: 8 * GIB, peakBytes: 8 * GIB, suggestedSize: '', processId: '' };

test('every cause has whole sentences in each language, and they differ', () => {
  for (const cause of Object.values(Cause)) {
    for (const subject of [
      'command',
      'code',
      'kernel',
      'process',
      'browser',
      'turn',
      'hibernated',
      'stopped',
      'resized',
      'discarded',
    ]) {
      const messages = ['en', 'pt-BR'].map((locale) => explain(locale, subject, { cause }, 137).message);
      for (const message of messages) expect(message).toMatch(/^[A-Z](?!.*(undefined| {2})).*\.$/);
      expect(messages[0]).not.toBe(messages[1]);
    }
  }
});

test('at the largest size no other is suggested', () => {
  expect(explain('en', 'command', { cause: Cause.OUT_OF_MEMORY, memoryKill }).message).toContain(
    'This is the largest size',
  );
});

test('a hidden kill is mentioned beside the exit', () => {
  expect(explain('', 'command', { cause: Cause.EXITED, memoryKill }, 0).message).toMatch(
    /code 0\. One of its .* out of memory/,
  );
});
