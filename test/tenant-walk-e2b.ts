// What the walk asks of E2B's API. The owner asks in this order, so what destroys comes last.
import { createHash } from 'node:crypto';
import { ConnectCalls } from '../coordinator/e2b/connect.js';
import { visit } from './harness/web.js';

const HOUR = { timeout: 3600 };
const ofSandbox = (body?) => (ids) => ({ id: ids.sandboxId, body });
const creating = ['agentId', 'checkpoint'].map((kind) => (ids) => ({ body: { templateID: ids[kind] } }));
const listing = [() => ({}), ({ label }) => ({ query: { metadata: `team=${label}` } })];

/** By the names in API_ROUTES. `id` stands for the star. */
export const E2B_REQUESTS = {
  'GET /sandboxes': listing,
  'GET /v2/sandboxes': [...listing, ({ agentId }) => ({ query: { template: agentId } })],
  'GET /sandboxes/*': ofSandbox(),
  'GET /sandboxes/*/metrics': ofSandbox(),
  'GET /snapshots': [
    () => ({}),
    ({ snapshot }) => ({ query: { name: snapshot } }),
    ({ sandboxId }) => ({ query: { sandboxID: sandboxId } }),
  ],
  'GET /templates/aliases/*': [({ agentId }) => ({ id: agentId }), ({ snapshot }) => ({ id: snapshot })],
  'POST /sandboxes': creating[0],
  'POST /v2/sandboxes': creating[1],
  'POST /sandboxes/*/fork': ofSandbox({}),
  'POST /sandboxes/*/snapshots': ofSandbox({}),
  'POST /sandboxes/*/timeout': ofSandbox(HOUR),
  'POST /sandboxes/*/refreshes': ofSandbox({ duration: 7200 }),
  'PUT /sandboxes/*/network': ofSandbox({ denyOut: ['0.0.0.0/0'] }),
  'POST /sandboxes/*/pause': ofSandbox({}),
  'POST /sandboxes/*/connect': ofSandbox(HOUR),
  'POST /v2/sandboxes/*/connect': ofSandbox(HOUR),
  'DELETE /templates/*': ({ snapshot }) => ({ id: snapshot }),
  'DELETE /sandboxes/*': ofSandbox(),
};

async function send(url, method, headers, body) {
  const { status, text } = await visit(url, {
    ...{ method, headers: { 'content-type': 'application/json', ...headers } },
    body: body && JSON.stringify(body),
  });
  return { status, text };
}

export function callApi(http, { token }, route, { id = '', query = {}, body }, headers = {}) {
  const [method, path] = route.replace('*', id).split(' ');
  return send(`${http}/e2b${path}?${new URLSearchParams(query)}`, method, { 'x-api-key': token, ...headers }, body);
}

const CONNECT_PATHS = [...new ConnectCalls(() => undefined).handlers.keys()];
/** The owner gets past the guard, to whatever the method makes of this. */
const methodsOf = (service) =>
  CONNECT_PATHS.filter((path) => path.startsWith(`/${service}/`)).map((path) => ({
    ...{ line: `POST ${path}`, body: { path: 'missing' } },
    ownerGets: [200, 400, 404, 415],
  }));
const NOTE = '/workspace/note';

/** By the names in SANDBOX_PATHS. */
export const SANDBOX_CALLS = {
  health: [{ line: 'GET /health', needsOnlyId: true, ownerGets: [204] }],
  files: [
    { line: `GET /files?path=${NOTE}`, signedAs: 'read' },
    { line: `HEAD /files?path=${NOTE}`, signedAs: 'read' },
    { line: `POST /files?path=${NOTE}`, signedAs: 'write', body: 'confidential', type: 'application/octet-stream' },
  ],
  execute: [{ line: 'POST /execute', body: { code: '1' } }],
  contexts: [
    { line: 'GET /contexts' },
    // Neither starts another kernel for the owner.
    { line: 'POST /contexts', body: { language: 'r' }, ownerGets: [400, 501] },
    { line: 'POST /contexts/missing/restart', ownerGets: [404] },
    { line: 'DELETE /contexts/default' },
  ],
  'process.Process': methodsOf('process.Process'),
  'filesystem.Filesystem': methodsOf('filesystem.Filesystem'),
};

/** Each way in which a caller can show what it was given for a sandbox. */
export function proofsOf({ envdAccessToken, trafficAccessToken }, { line, signedAs }) {
  const digest = createHash('sha256').update([NOTE, signedAs, '', envdAccessToken].join(':')).digest('base64');
  return [
    { headers: { 'x-access-token': envdAccessToken } },
    ...(signedAs ? [{ query: `&signature=${encodeURIComponent(`v1_${digest.replace(/=+$/, '')}`)}` }] : []),
    ...(line.includes('/contexts') ? [{ headers: { 'e2b-traffic-access-token': trafficAccessToken } }] : []),
  ];
}

export function callSandbox(http, sandboxId, { line, body, type }, { headers = {}, query = '' }) {
  const [method, path] = line.split(' ');
  const all = { 'e2b-sandbox-id': sandboxId, ...(type && { 'content-type': type }), ...headers };
  return send(http + path + query, method, all, body);
}

/** Of the server on port 8000, with the traffic token of a sandbox. */
export function visitPort(id, { domain, trafficAccessToken }) {
  return send(`http://8000-${id}.${domain}/note`, 'GET', { 'e2b-traffic-access-token': trafficAccessToken });
}
