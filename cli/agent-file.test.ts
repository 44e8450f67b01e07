import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { Agent, AgentKind } from '../shared/api.js';
import { readAgents } from './agent-file.js';

const CLEAN = 'id: coder\nsize: 2cpu-4gb\nmax_size: 4cpu-8gb\ndisk: 1gb\nenv:\n  VERSION: 1.10\n  DEBUG: no\n';
const agentsIn = (text) => readAgents(text, 'a.yaml').map(({ agent }) => agent);

test('values stay as they were typed', () => {
  expect(agentsIn(CLEAN)).toMatchObject([
    { id: 'coder', maxSize: '4cpu-8gb', diskBytes: 2 ** 30, env: { VERSION: '1.10', DEBUG: 'no' } },
  ]);
});

test('a script keeps its lines, and no checkpoints differs from the default', () => {
  const text =
    'id: a\ncheckpoints: 0\nsetup: |\n  # tools\n  cat >a <<EOF\n  \tb: “c”\n\n  EOF\n---\nid: b\ncheckpoints:\n';
  for (const each of [text, text.replaceAll('\n', '\r\n')]) {
    expect(agentsIn(each).map(({ checkpoints, setup }) => [checkpoints, setup])).toEqual([
      [0, '# tools\ncat >a <<EOF\n\tb: “c”\n\nEOF\n'],
      [undefined, ''],
    ]);
  }
});

test.each([
  ['CRLF and a BOM', `\ufeff${CLEAN.replaceAll('\n', '\r\n')}`],
  ['blank lines, comments and empty documents', `# ours\n\n---\n${CLEAN}\nlocale:\n---\n`],
  ['CR alone', CLEAN.replaceAll('\n', '\r')],
  ['other letter case', CLEAN.replace('max_size: 4cpu-8gb', 'MaxSize: 4CPU-8GB')],
  [
    'JSON with tabs',
    JSON.stringify(
      [
        {
          id: 'coder',
          size: '2cpu-4gb',
          maxSize: '4cpu-8gb',
          disk: 2 ** 30,
          locale: null,
          env: { VERSION: '1.10', DEBUG: 'no' },
        },
      ],
      null,
      '\t',
    ),
  ],
])('%s read like a clean file', (_, text) => expect(agentsIn(text)).toEqual(agentsIn(CLEAN)));

test.each([
  ['id: a\nsize: huge', 'a.yaml:2: size: There is no size "huge"'],
  ['id: a\n\nsise: 1cpu-1gb', 'a.yaml:3: There is no field "sise"'],
  ['max_size: 1cpu-1gb\nid: a', 'a.yaml:1: max_size: '],
  ['- id: a\n- size: 1cpu-1gb', 'a.yaml:2: id: It is missing'],
  ['id: a\n---\nid: a', 'a.yaml:3: id: "a" is in the file twice'],
  ['id: a\nenv:\n  A: [1]', 'a.yaml:2: env.A: Give one value'],
  ['id: a\nsecret_env: [NOT_SET_ANYWHERE]', 'a.yaml:2: secret_env: The variable "NOT_SET_ANYWHERE" is not set'],
  ['id: a\nnetwork: []', 'a.yaml:2: network: An empty list could mean either'],
  ['id: a\nnetwork:\n  # - 10.0.0.0/8', 'a.yaml:2: network: It has no value'],
  ['id: a\nnetwork: ""', 'a.yaml:2: network: '],
  ['id: a\nenv:\n  A: 1\n  B:', 'a.yaml:4: env.B: It has no value'],
  ['{"id": "a", "secret_env": {"KEY": null}}', 'a.yaml:1: secret_env.KEY: It has no value'],
  ['id: a\nsecret_env:\n  KEY: !vault path', 'a.yaml:3: This is not plain YAML or JSON. Put quotes around'],
  ['```yaml\nid: a\n```', 'a.yaml:1: This is not plain YAML or JSON. Remove the lines of backticks'],
  ['id: a\nsize:\u00a01cpu-1gb', 'a.yaml:2: This is not plain YAML or JSON. It has a no-break space'],
  ['// ours\n{\n"id": "a"\n}', 'a.yaml:1: This is not plain YAML or JSON. A comment begins with #'],
  ['id: a\nsetup:\n  make\n  make install', 'a.yaml:2: setup: For several lines, write "setup: |"'],
  ['id: a\nsetup:\n  - make', 'a.yaml:2: setup: For several lines'],
  ['id: a\nsetup: make\ncheckpoint: b', 'a.yaml:3: checkpoint: '],
  ['id: a\ncheckpoints: off', 'a.yaml:2: checkpoints: Give a whole number'],
  ['id: a\ncheckpoints: 101', 'a.yaml:2: checkpoints: '],
  ['id: “a”', 'a.yaml:1: Curly quotes'],
  ['id: a\n  size: b', 'a.yaml:1: '],
  ['\n', 'a.yaml has no agent'],
])('%j is refused with its line and field', (text, words) => expect(() => agentsIn(text)).toThrow(words));

const withKey = (fields) => `id: a\ncredentials:\n  KEY: ${fields}`;

test('a credential takes its value as typed, from the environment, or not at all', () => {
  vi.stubEnv('MINE', 'from-the-shell\n');
  const text = `id: a
credentials:
  myKey: { Value: 0012345678, hosts: api.test, header: null }
  OTHER: { from_env: MINE, hosts: "a.test, *.b.test:8443", header: X-Key }
  MINE: { fromEnv: true, hosts: [a.test] }
  KEPT: { hosts: [a.test] }`;
  expect(agentsIn(text)[0].credentials).toEqual({
    myKey: { value: '0012345678', hosts: ['api.test'], header: '' },
    OTHER: { value: 'from-the-shell', hosts: ['a.test', '*.b.test:8443'], header: 'X-Key' },
    MINE: { value: 'from-the-shell', hosts: ['a.test'], header: '' },
    KEPT: { value: '', hosts: ['a.test'], header: '' },
  });
  expect(readAgents('id: a', 'a.yaml')[0].updateMask).not.toContain('credentials');
});

test.each([
  ['hush-hush', 'KEY: A credential is a set of fields'],
  ['', 'KEY: A credential is a set of fields'],
  ['{ value: hush-hush }', 'KEY: Name the hosts'],
  ['{ value: hush-hush, hosts: [*.npmjs.org] }', 'Put quotes around a value that begins with a mark such as *'],
  ['{ value: hush-hush, hosts: [a.test, https://hush.test] }', 'KEY: Entry 2 in hosts is a URL'],
  ['{ value: a.test, hosts: hush-hush }', 'KEY: Entry 1 in hosts is not a host name'],
  ['{ value: hush,hush, hosts: a.test }', 'KEY: It has a field that is none of'],
  ['{ value: hush, hosts: a.test }', 'has 4 characters'],
  ['{ value: , hosts: a.test }', 'KEY: value is empty'],
  ['{ value: "${A_LONG_NAME}", hosts: a.test }', 'write "from_env: NAME"'],
  ['{ value: hush-hush, from_env: A, hosts: a.test }', 'not both'],
  ['{ from_env: NOT_SET_ANYWHERE, hosts: a.test }', 'The variable "NOT_SET_ANYWHERE" is not set'],
  ['{ from_env: hush_hush, hosts: a.test }', 'The variable that from_env names is not set'],
  ['{ value: hush-hush, hosts: a.test, header: "x-key: hush" }', "only a header's name"],
  ['{ value: hush-hush, hosts: a.test }\nenv: { KEY: 1 }', 'both a credential and'],
])('the credential %j is refused without its value', (fields, words) => {
  expect(() => agentsIn(withKey(fields))).toThrow(words);
  expect(() => agentsIn(withKey(fields))).toThrow(/^a\.yaml:\d: (?!.*hush)/);
});

test('any text gives agents or an error that names the file', () => {
  const line = fc.tuple(fc.constantFrom('id: ', '- id: ', 'env: ', 'network: ', '  ', '? ', '*', ''), fc.string());
  fc.assert(
    fc.property(fc.array(line), (lines) => {
      try {
        return agentsIn(lines.map((parts) => parts.join('')).join('\n')).length > 0;
      } catch (error) {
        return error.name === 'SetupError' && error.message.startsWith('a.yaml');
      }
    }),
  );
});

test('no error repeats a secret, however it was mistyped', () => {
  const warn = vi.spyOn(process, 'emitWarning');
  const marks = fc.string({ unit: fc.constantFrom(...'*!&|>@`%"\'\\[]{},:#?-= \n\t'), maxLength: 3 });
  const forms = fc.constantFrom(
    (secret) => `\n  KEY: ${secret}`,
    (secret) => `\n  KEY:${secret}`,
    (secret) => `\n  - KEY=${secret}`,
    (secret) => `\n  - ${secret}`,
    (secret) => ` {KEY: ${secret}}`,
    (secret) => ` {KEY:${secret}}`,
    (secret) => ` {KEY: {value: ${secret}, hosts: a.test}}`,
    (secret) => `\n  KEY:\n    hosts: a.test\n    value: ${secret}`,
  );
  const fields = fc.constantFrom('secret_env', 'credentials');
  fc.assert(
    fc.property(fields, forms, marks, marks, marks, (field, form, before, within, after) => {
      try {
        agentsIn(`id: a\n${field}:${form(`${before}hush${within}hush${after}`)}\n`);
      } catch (error) {
        expect(error.message).toMatch(/^a\.yaml:\d/);
        expect(error.message).not.toContain('hush');
      }
    }),
    { numRuns: 2000 },
  );
  expect(warn).not.toHaveBeenCalled();
});

test.each(['*hush', '!hush', '&hush tail', '! hush', '!!str'])('the secret %s must be quoted', (secret) =>
  expect(() => agentsIn(`id: a\nsecret_env:\n  KEY: ${secret}`)).toThrow(/^a\.yaml:3: (?!.*hush).*Put quotes around/),
);

test('an unused anchor is a fault only where it may be the start of a variable', () => {
  expect(agentsIn('id: &i env\nsize: &s 2cpu-4gb\nnetwork: [&n internet]')).toMatchObject([
    { id: 'env', size: '2cpu-4gb', network: ['internet'] },
  ]);
  for (const text of ['id: a\nenv:\n  A: &b c', '- id: a\n  secretEnv:\n    A: &b c'])
    expect(() => agentsIn(text)).toThrow(/^a\.yaml:3: .*Put quotes around/);
});

test('an anchor that is used is no fault', () => {
  expect(agentsIn('- id: a\n  env: &both { A: &one 1, B: *one }\n- id: b\n  env: *both')[1].env).toEqual({
    A: '1',
    B: '1',
  });
});

test('an agent that was printed as JSON is read as itself', () => {
  const text = fc.string({
    unit: fc.oneof(fc.string({ unit: 'binary', maxLength: 1 }), fc.constantFrom('null', '“', '\n')),
  });
  const words = text.map((each) => each.replaceAll('\0', ''));
  const agents = fc.record(
    {
      id: words.filter(Boolean),
      kind: fc.constant(AgentKind.APP),
      startCommand: words,
      setup: words,
      checkpoints: fc.integer({ min: 0, max: 100 }),
      sharedEnvironment: fc.boolean(),
      env: fc.dictionary(fc.constantFrom('A', 'null', 'lower'), words),
      locale: fc.constant('pt-BR'),
      maxSize: fc.constant('4cpu-8gb'),
      network: fc.constantFrom(['none'], ['internet', '10.0.0.0/8']),
      credentials: fc.constant({ key: { hosts: ['*.a.test'], header: 'x-key' }, KEY: { hosts: ['a.test'] } }),
      diskBytes: fc.integer({ min: 2 ** 26, max: 2 ** 50 }),
      maxComputers: fc.integer({ min: 0, max: 2 ** 32 - 1 }),
    },
    { requiredKeys: ['id', 'kind'] },
  );
  fc.assert(
    fc.property(agents.map(Agent.fromPartial), (agent) => {
      expect(agentsIn(JSON.stringify(Agent.toJSON(agent), undefined, 2))).toEqual([agent]);
    }),
  );
});
