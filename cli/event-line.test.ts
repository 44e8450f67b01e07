import { expect, test } from 'vitest';
import { EventData } from '../shared/api.js';
import { eventLine } from './event-line.js';
import { eventPatterns } from './event-types.js';

const actor = { tokenId: 'k1', tokenName: 'ops' };
const computer = { agentId: 'coder', conversationId: 'chat' };
const expireTime = new Date('2027-02-01T00:00Z');

function lineOf(type, data, { tenant = 'acme', time = new Date(), allTenants = false } = {}) {
  const event = {
    type,
    subject: 's1',
    tenant: tenant ?? undefined,
    time,
    data: EventData.fromPartial({ actor, ...data }),
  };
  return eventLine(event, allTenants).replace(/ +/g, ' ');
}

test.each([
  ['tenant.created', { tenant: { id: 'acme' } }, 'acme no quotas'],
  [
    'tenant.changed',
    { tenant: { id: 'acme', quotas: { busyTurns: 2 }, privateRanges: ['any'] }, changedFields: ['quotas'] },
    'acme changed quotas; 2 busy turns, private ranges any',
  ],
  ['agent.changed', { agentId: 'coder', changedFields: ['size', 'env'] }, 'coder changed size, env'],
  ['token.revoked', { token: { name: 'web', role: 'TOKEN_ROLE_CALLER' } }, 's1 caller token web'],
  [
    'link.created',
    { computer, link: { kind: 'preview', port: 80, expireTime } },
    'chat preview of port 80, until 2027-02-01 00:00:00 UTC',
  ],
  ['link.revoked', { computer }, 'chat all its links'],
  ['console.accessed', { computer, access: { method: 'ReadFile', path: '/a\n' } }, 'chat ReadFile /a\\u000a'],
  ['webhook.created', { webhook: { url: 'https://a.test' } }, 's1 https://a.test'],
  ['erasure.finished', { erasure: { kind: 'ERASURE_KIND_AGENT' } }, 's1 of an agent'],
  ['key.rotated', { key: { id: 'abc' } }, 's1 secrets are now encrypted with it'],
  ['turn.began', { computer }, 'chat'],
])('%s says whose it is, what happened and who did it', (type, data, words) => {
  expect(lineOf(type, data).slice(9)).toBe(`acme ${type} ${words} by ops (k1)`);
});

test('the tenant default is named only among others, and a day only if it is not today', () => {
  expect(lineOf('turn.began', { computer }, { tenant: 'default' })).toMatch(/^[\d:]{8} turn.began/);
  expect(lineOf('turn.began', { computer }, { tenant: 'default', allTenants: true })).toMatch(/^\S+ default turn/);
  expect(lineOf('node.cordoned', {}, { tenant: null, allTenants: true })).toMatch(/^\S+ - node.cordoned s1 by ops/);
  expect(lineOf('node.cordoned', {}, { time: new Date(2020, 0, 2, 3, 4, 5) })).toMatch(/^2020-01-02 03:04:05 /);
});

test("a token's name cannot forge a line", () => {
  expect(lineOf('agent.deleted', { actor: { tokenId: 'k1', tokenName: 'a\n\x1b' } })).toContain(
    'by a\\u000a\\u001b (k1)',
  );
});

test('a family stands for all its types', () => {
  expect(eventPatterns(['turn', 'turn.*', 'memory.warning'])).toEqual(['turn.*', 'memory.warning']);
  for (const typed of ['tur', 'turn.end', '*', '']) expect(() => eventPatterns([typed])).toThrow('no event type');
});
