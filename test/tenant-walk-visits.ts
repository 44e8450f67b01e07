// What the walk asks of each HTTP route. A link needs no token, so a stranger brings a link of its own, with the
// computer's id in it replaced.
import { base32 } from 'rfc4648';
import { expect } from 'vitest';
import { TENANT_HEADER } from '../shared/tenants.js';
import { overSocket, rpcNamed } from './harness/raw-calls.js';
import { openSocket, visit } from './harness/web.js';

const LINK_TOKEN = /[a-z2-7]{56}/;
const OK = { status: 200 };
const REFUSED = { status: 403 };
const holding = (text) => ({ ...OK, text: expect.stringContaining(text) });

async function page(url, options) {
  const { status, headers, text } = await visit(url, options);
  return { status, headers: { ...headers, date: undefined }, text };
}

async function socket(url) {
  const opened = await openSocket(url);
  opened.terminate?.();
  return { status: typeof opened === 'number' ? opened : 101 };
}

function linkOf({ caller, ids }, kind) {
  return caller.links[kind].replace(LINK_TOKEN, (token) => {
    const bytes = Buffer.from(base32.parse(token.toUpperCase()));
    bytes.write(ids.computerId.slice(1), 'hex');
    return base32.stringify(bytes).toLowerCase();
  });
}

const signed = ({ caller }) => ({ authorization: `Bearer ${caller.token}` });
const get = (path) => (who) => page(who.http + path, { headers: signed(who) });
const forAnyone = (path, answer = OK) => ({ visit: get(path), strangerGets: answer, ownerGets: answer });
const openedBy = (link) => ({ visit: (who) => socket(link(who)), strangerGets: REFUSED, ownerGets: { status: 101 } });

async function download(who, headers) {
  const url = `${who.http}/console/downloads/`;
  const body = rpcNamed('ReadFile').requestSerialize({ computerId: who.ids.computerId, path: 'note' });
  const ticket = await page(url, { method: 'POST', headers: { ...signed(who), ...headers }, body });
  return ticket.status === 200 ? page(url + ticket.text).catch(() => ({ cut: true })) : ticket;
}

async function readOverSocket({ http, caller, ids }) {
  const { call, close } = await overSocket(new URL(http).host, caller.token);
  return call(rpcNamed('StatFile'), { computerId: ids.computerId, path: 'note' }).finally(close);
}

/** By the names in the gateway's ROUTES, and `preview` for a preview's own host. */
export const VISITS = {
  health: forAnyone('/healthz'),
  metrics: { visit: get('/metrics'), strangerGets: REFUSED, ownerGets: holding('casulo_'), forAdmin: true },
  home: ['/', '/console'].map((path) => forAnyone(path, { status: 302 })),
  consolePage: forAnyone('/console/'),
  consoleSocket: {
    visit: readOverSocket,
    strangerGets: { reason: 'COMPUTER_NOT_FOUND' },
    ownerGets: { messages: [{ file: { name: 'note' } }] },
  },
  consoleDownload: [download, (who) => download(who, { [TENANT_HEADER]: who.ids.tenant })].map((each) => ({
    visit: each,
    strangerGets: { cut: true },
    ownerGets: holding('confidential'),
  })),
  screenFile: forAnyone('/screen/viewer.css'),
  screenPage: { visit: (who) => page(linkOf(who, 'screen')), strangerGets: REFUSED, ownerGets: OK },
  screenSocket: ['status', 'picture'].map((part) => openedBy((who) => `${linkOf(who, 'screen')}/${part}`)),
  cdpSocket: openedBy((who) => linkOf(who, 'cdp')),
  fileLink: [
    { visit: (who) => page(linkOf(who, 'download')), strangerGets: REFUSED, ownerGets: holding('confidential') },
    { visit: (who) => page(linkOf(who, 'upload')), strangerGets: REFUSED, ownerGets: OK },
  ],
  preview: { visit: (who) => page(linkOf(who, 'preview')), strangerGets: REFUSED, ownerGets: holding('confidential') },
};
