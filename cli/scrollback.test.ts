import { expect, test } from 'vitest';
import { withoutQueries } from './scrollback.js';

test('questions are taken out, and text, colours and movement stay', () => {
  const kept = 'olá \x1b[1;31m\x1b[2;5H\x1b[?1049h\x1b]0;title?\x07';
  const asked = '\x1b[6n\x1b[>c\x1b[c\x1b[?12$p\x1b]11;?\x07\x1b]10;?\x1b\\\x1bP+q436f\x1b\\\x1b[18t';
  expect(withoutQueries(Buffer.from(asked + kept + asked)).toString()).toBe(kept);
});
