import { expect, test } from 'vitest';
import { Agent, Credential } from '../../shared/api.js';
import { withConversations } from './credentials.js';
import { editAgent, withoutSecrets } from './edit.js';

const VALUE = 'sk-0123456789';
const put = (current, KEY, more) => editAgent(current, Agent.fromPartial({ id: 'a', credentials: { KEY }, ...more }));
const present = put(undefined, {
  value: ` ${VALUE}\r\n`,
  hosts: ['API.example.com.', 'b.example.com'],
  header: 'X-Key',
});
const given = (KEY) => ({ KEY: Credential.fromPartial(KEY) });

test('an agent that was read can be put back, and keeps its values', () => {
  expect(present.credentials.KEY).toEqual({
    value: VALUE,
    hosts: ['api.example.com', 'b.example.com'],
    header: 'X-Key',
  });
  expect(JSON.stringify(withoutSecrets(present))).not.toContain(VALUE);
  expect(editAgent(present, withoutSecrets(present), ['*'])).toEqual(present);
});

test('a new value keeps the hosts, and fewer hosts keep the value', () => {
  expect(put(present, { value: 'sk-another' }).credentials.KEY).toEqual({
    ...present.credentials.KEY,
    value: 'sk-another',
  });
  expect(put(present, { hosts: ['b.example.com'], header: 'x-key' }).credentials.KEY.value).toBe(VALUE);
});

test.each([
  [{ hosts: ['mine.example.com'], header: 'X-Key' }, /give its value again/],
  [{ header: 'User-Agent' }, /give its value again/],
  [{ value: 'short' }, /has 5 characters/],
  [{ value: `${VALUE}\r\nX-Other: 1` }, /line break/],
  [{ value: VALUE, header: `X-Key: ${VALUE}` }, /only a header's name/],
  [{ value: VALUE, header: 'Host' }, /cannot be Host/],
  [{ value: VALUE, hosts: ['*.com'] }, /too wide/],
  [{ value: VALUE, hosts: ['203.0.113.1'] }, /is an address/],
  [{ value: VALUE, hosts: [`https://me:${VALUE}@example.com`] }, /is a URL/],
])('%j is refused without repeating the value', (credential, message) => {
  expect(() => put(present, credential)).toThrow(message);
  expect(() => put(present, credential)).not.toThrow(VALUE);
});

test('a name cannot be both a credential and a variable', () => {
  expect(() => put(present, {}, { secretEnv: { KEY: 'x' } })).toThrow("in the agent's secret_env");
});

test("a conversation's credential takes the hosts of the agent's, but never its value", () => {
  expect(withConversations({}, given({ value: 'sk-personal' }), present).KEY.hosts).toEqual(
    present.credentials.KEY.hosts,
  );
  expect(() => withConversations({}, given({}), present)).toThrow('has no value');
  expect(() => withConversations({}, given({ value: VALUE }), { ...present, sharedEnvironment: true })).toThrow(
    'shared computer',
  );
});
