import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { lineOf } from './processes.js';

test('a program gets its arguments as they were given', () => {
  const word = fc.string({ unit: fc.constantFrom(...`'"\\$\`;*~! \n-aé`) });
  fc.assert(
    fc.property(fc.array(word, { minLength: 1 }), (args) => {
      const line = lineOf({ cmd: 'printf', args: ['%s\\0', ...args] });
      expect(execFileSync('bash', ['-c', line], { encoding: 'utf8' }).split('\0').slice(0, -1)).toEqual(args);
    }),
    { numRuns: 30 },
  );
});
