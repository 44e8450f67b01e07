import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { shellQuote } from './shell-quote.js';

test.each(['sh', 'bash'])('%s reads every quoted word back as it was', (shell) => {
  const texts = fc.oneof(
    fc.string(),
    fc.string({ unit: 'grapheme' }),
    fc.string({ unit: fc.constantFrom(...'\'"\\$`\n ~*!#{}') }),
  );
  const words = fc.sample(texts, 1000);
  const printed = execFileSync(shell, [], { input: `printf '%s\\0' ${words.map(shellQuote).join(' ')}` });
  expect(printed.toString().split('\0').slice(0, -1)).toEqual(words);
});
