import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseReport } from './report.js';

const text = fc.string({ unit: 'grapheme' }).filter((each) => !each.includes('\0'));
const variables = fc.dictionary(fc.stringMatching(/^TOOL_\w{1,8}$/), text, { noNullPrototype: true });
const report = (pairs, definitions = '') =>
  [...Object.entries(pairs).map((pair) => pair.join('=')), '', 'nvm\ncd\n', definitions, ''].join('\0');

test('variables and functions are read back as they were', () => {
  fc.assert(
    fc.property(variables, text, (pairs, definitions) => {
      expect(parseReport(report({ ...pairs, SHLVL: '2', BASH_ENV: '/x' }, definitions), '/bin')).toEqual({
        variables: { ...pairs, PATH: '/bin' },
        functionNames: new Set(['nvm']),
        definitions,
      });
    }),
  );
});

test('a report that was cut short is not used', () => {
  fc.assert(
    fc.property(variables, fc.nat(), (pairs, at) => {
      const whole = report({ PATH: '/tool', ...pairs }, 'nvm() { :; }');
      expect(parseReport(whole.slice(0, at % whole.length), '/bin')).toBeUndefined();
    }),
  );
});

test("the PATH keeps the files' order, and loses none of the computer's own", () => {
  expect(parseReport(report({ PATH: '/tool::/bin:/tool' }), '/usr/bin:/bin').variables.PATH).toBe(
    '/tool:/bin:/usr/bin',
  );
});
