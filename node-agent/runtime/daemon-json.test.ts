import fc from 'fast-check';
import { expect, test } from 'vitest';
import { withRuntime } from './daemon-json.js';

const add = (text) => withRuntime(text, 'casulo', '/runtime');

test('whatever else the file says stays as it is, and a second time changes nothing', () => {
  const runtimes = fc.dictionary(fc.constantFrom('nvidia', 'runsc'), fc.record({ path: fc.string() }));
  const settings = fc.dictionary(fc.stringMatching(/^[a-q-]{1,12}$/), fc.jsonValue({ maxDepth: 2 }));
  const layout = fc.tuple(fc.constantFrom(0, 2, 4, '\t'), fc.constantFrom('\n', '\r\n'));
  fc.assert(
    fc.property(settings, fc.option(runtimes, { nil: undefined }), layout, (rest, others, [indent, end]) => {
      const before = `${JSON.stringify({ ...rest, runtimes: others }, null, indent)}\n`.replaceAll('\n', end);
      const after = add(before);
      expect(JSON.parse(after)).toEqual({
        ...JSON.parse(before),
        runtimes: { ...others, casulo: { path: '/runtime' } },
      });
      expect(add(after)).toBe(after);
    }),
  );
});

test('a number too large for JavaScript, and the layout, are kept', () => {
  const start = '{\n    "default-ulimits": {"memlock": {"Hard": 9223372036854775807}},\n    "debug": true';
  expect(add(`${start}\n}\n`)).toBe(
    `${start},\n    "runtimes": {\n        "casulo": {\n            "path": "/runtime"\n        }\n    }\n}\n`,
  );
});

test.each(['', ' \n', '{}', '{"runtimes": null}'])('%j gets the runtime', (text) => {
  expect(JSON.parse(add(text))).toEqual({ runtimes: { casulo: { path: '/runtime' } } });
});

test.each([
  ['{"debug": true,}', 'not what Docker reads'],
  ['[]', 'not what Docker reads'],
  ['{"runtimes": {"casulo": {"path": "/other"}}}', 'already has a runtime named "casulo"'],
])('%s is a conflict', (text, words) => {
  expect(() => add(text)).toThrow(words);
});
