import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Casulo } from 'casulo';
import { afterAll, afterEach, expect, onTestFinished, test } from 'vitest';
import { inBatches } from '../shared/batches.js';
import { Frame } from '../shared/console-protocol.js';
import { Program } from './harness/programs.js';
import { GIB, useCluster } from './harness/use-cluster.js';
import { refusal } from './harness/wait.js';
import { launchChromium, visit } from './harness/web.js';

const MARKUP = '<img src=x onerror=alert(1)>';
const TURN_ID = 'first/turn?tenant=default&100%';
let cluster, api, browser, page, acme, acmeToken;
const troubles = [];
/** The reasons of the page's calls that failed. */
const refusals = [];
useCluster({}, async (started) => {
  ({ api } = cluster = started);
  browser = await launchChromium();
  const context = await browser.newContext();
  context.setDefaultTimeout(60_000);
  context.on('dialog', () => troubles.push('a dialog')).on('weberror', (web) => troubles.push(web.error().message));
  page = await context.newPage();
  page.on('websocket', (socket) =>
    socket.on('framereceived', ({ payload }) => {
      const { part } = Frame.decode(payload);
      if (part?.$case === 'refusal' && part.value.reason !== 'CANCELLED') refusals.push(part.value.reason);
    }),
  );
  await signIn(cluster.token);
});
afterEach(() => expect(troubles).toEqual([]));
afterAll(() => Promise.all([browser?.close(), acme?.close()]));

const click = (role, name, on = page) => on.getByRole(role, { name, exact: true }).first().click();
const sees = (text, on = page) => on.getByText(text).first().waitFor();
const misses = (text) => page.getByText(text).first().waitFor({ state: 'detached' });
const row = (name) => page.getByRole('row', { name }).first();
/** As the page rounds. `toFixed` differs on halves, such as 0.155. */
const hundredths = (value) => value.toLocaleString('en', { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const dialog = () => page.getByRole('dialog');
const confirm = (name) => click('button', name, dialog());
const open = (place) => page.goto(`http://${cluster.httpAddress}/console/#/${place}`);
/** For a person to look at, in the folder that SCREENSHOTS names. */
const shoot = (name) =>
  process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage: true });

async function signIn(token) {
  await page.goto('about:blank');
  await page.goto(`http://${cluster.httpAddress}/console/#token=${token}`);
}

test('an admin creates a tenant, and changes only the settings that were edited', async () => {
  await click('link', 'Tenants');
  await click('button', 'New tenant');
  await page.getByLabel('Id').fill('default');
  await confirm('Create');
  await sees('There is already a tenant');
  await page.getByLabel('Id').fill('acme');
  await confirm('Create');

  await page.getByLabel('Memory, in GB').fill('7.5');
  await page.getByLabel('Largest size').selectOption('2cpu-4gb');
  await page.getByLabel('That its webhooks may be in').fill('nowhere');
  await click('button', 'Save');
  await sees('nowhere', page.getByRole('alert'));
  await page.getByLabel('That its webhooks may be in').fill('127.0.0.0/8');
  await api.tenants.putTenant({ tenant: { id: 'acme', quotas: { busyTurns: 5 } } });
  await click('button', 'Save');
  await sees('0 B of 7.5 GB');
  await shoot('tenant');
  expect((await api.tenants.getTenant({ tenantId: 'acme' })).tenant).toMatchObject({
    quotas: { memoryBytes: 7.5 * GIB, busyTurns: 5, storedBytes: 0, maxSize: '2cpu-4gb' },
    webhookRanges: ['127.0.0.0/8'],
  });

  ({ secret: acmeToken } = await api.tokens.createToken({ name: 'acme-backend', tenant: 'acme' }));
  acme = new Casulo({ address: cluster.address, token: acmeToken });
});

test('an admin switches to a tenant, and its links, labels and downloads stay in it', async () => {
  await cluster.casulo.turn('ours', () => {});
  await acme.turn({ conversationId: 'free-chat', labels: { plan: 'free' } }, () => {});
  const labels = { plan: 'pro', note: `a=b ${MARKUP}` };
  await acme.turn(
    { conversationId: 'pro-chat', turnId: TURN_ID, labels, turnLabels: { step: 'one' } },
    async (turn) => {
      await turn.exec('echo hello >note.txt');
      await turn.exec('exit 3');
    },
  );
  await inBatches([...Array(60).keys()], (at) => api.tenants.putTenant({ tenant: { id: `a${at}` } }));

  await click('link', 'Tenants');
  await row(/^a0 /).waitFor();
  await click('button', 'Next');
  await row(/^acme .* of 7.5 GB 0 of 5 .*2cpu-4gb/).waitFor();
  await shoot('tenants');
  await click('button', 'Tenant default');
  await sees('There are more');
  await shoot('switcher');
  await dialog().getByRole('textbox').fill('CM');
  await click('link', 'acme', dialog());
  await sees('free-chat');
  expect([new URL(page.url()).hash, await page.getByText('ours').count()]).toEqual(['#/computers?tenant=acme', 0]);
  await shoot('computers');

  await click('link', `note=${labels.note}`);
  await misses('free-chat');
  await page.getByLabel('Label to filter by').fill('plan=free');
  await page.keyboard.press('Enter');
  await sees('No computer with those labels');
  await click('button', 'Stop filtering by plan=free');
  await shoot('computers-filtered');
  await click('link', 'pro-chat');
  await sees('step=one');
  await shoot('computer');
  await click('link', 'Files');
  await click('button', 'Browse its files');
  await page.reload();
  const [download] = await Promise.all([page.waitForEvent('download'), click('button', 'Download note.txt')]);
  expect(readFileSync(await download.path(), 'utf8')).toBe('hello\n');
});

test("a turn's receipt is where its link says, with its changed files", async () => {
  await click('link', 'History');
  await sees('step=one');
  await shoot('history');
  await click('link', 'Receipt');
  const { receipt } = (await acme.api.turns.getTurn({ turnId: TURN_ID })).turn;
  expect(new URL(page.url()).hash).toBe(new URL(receipt.changesUrl).hash);
  await sees('Called by acme-backend');
  await row(`2cpu-2gb ${hundredths(receipt.sizes[0].seconds)}`).waitFor();
  await row('Outcome 2 commands').waitFor();
  expect(await page.getByLabel('Use').innerText()).toContain(`GB-seconds\n${hundredths(receipt.gbSeconds)}`);
  await sees(`note=a=b ${MARKUP}`);
  await click('button', '/workspace/note.txt');
  await sees('hello');
  await shoot('receipt');
});

test("usage is added up by a label, for a period, and for an admin over every tenant's", async () => {
  await click('link', 'Usage');
  await sees('of 7.5 GB');
  // The month may have changed since the turns.
  await click('button', 'Last 7 days');
  await page.getByLabel('By label').fill('plan');
  await Promise.all([/^free 1 /, /^pro 1 /, /^Total 2 /].map((name) => row(name).waitFor()));
  await page.getByLabel('Every tenant').check();
  await Promise.all([/^acme pro 1 /, /^default none 1 /].map((name) => row(name).waitFor()));
  await shoot('usage');
  await page.getByLabel('From').fill('2020-01-01');
  await page.getByLabel('through').fill('2020-01-31');
  await sees('Nothing was used');
});

test("a caller's webhook shows its failures, and the example's receiver verifies it with the secret that was shown", async () => {
  await signIn(acmeToken);
  refusals.length = 0;
  const receiver = async (WEBHOOK_SECRET) => {
    const program = new Program('node', ['examples/webhook/receiver.js'], { env: { WEBHOOK_SECRET, PORT: '0' } });
    onTestFinished(() => program.stop());
    await program.says('Listening');
    return { program, url: /http:\S+/.exec(program.stderr)[0] };
  };
  const takeSecret = async () => {
    const secret = await page.getByRole('textbox', { name: 'Secret' }).inputValue();
    await shoot('webhook-secret');
    await confirm('Done');
    await dialog().waitFor({ state: 'detached' });
    return secret;
  };
  const stranger = await receiver(`whsec_${btoa('another secret')}`);
  await click('link', 'Webhooks');
  await page.getByLabel('URL').fill(stranger.url);
  await page.getByLabel('Event types').fill('turn.ended');
  await click('button', 'Add webhook');
  const first = await takeSecret();
  const [{ id }] = (await acme.api.webhooks.listWebhooks({})).webhooks;
  const turnId = await acme.turn('free-chat', (turn) => turn.id);
  await click('button', 'Latest failures');
  await row(/turn.ended.* 1 401/).waitFor();
  await shoot('webhooks');

  await click('button', `Disable ${id}`);
  await sees('disabled');
  await click('button', `Rotate secret of ${id}`);
  await confirm('Rotate secret');
  const second = await takeSecret();
  expect(second).not.toBe(first);
  const { program, url } = await receiver(second);
  await click('button', `Change URL of ${id}`);
  await dialog().getByLabel('URL').fill(url);
  await confirm('Change URL');
  await click('button', `Enable ${id}`);
  await program.says(`acme turn.ended "${turnId}" used `);
  await sees('Last delivered');
  expect([stranger.program.stdout, (await visit(url, { method: 'POST', body: '{}' })).status]).toEqual(['', 401]);

  await click('button', `Delete ${id}`);
  await confirm('Delete');
  await sees('There are no webhooks yet');
});

test('the audit trail names the token, and has a page at a time', async () => {
  await click('link', 'Audit');
  await row(/webhook.deleted.*acme-backend/).waitFor();
  await row(/console.accessed pro-chat ReadFile .*note.txt/).waitFor();
  await shoot('audit');
  await page.getByLabel('Kind of event').selectOption('Changes only');
  await row(/token.created/).waitFor();
  await misses('console.accessed');
  await page.getByLabel('Kind of event').selectOption('agent');
  await misses('webhook.deleted');
  for (let at = 0; at < 102; at++) await acme.api.agents.putAgent({ agent: { id: `agent-${at}` } });
  await row('agent-101 ').waitFor();
  const agents = async () => (await page.getByRole('table').innerText()).match(/agent-\d+/g);
  expect(await agents()).toEqual([...Array(100).keys()].map((at) => `agent-${101 - at}`));
  await click('button', 'Next');
  await row('agent-0 ').waitFor();
  expect(await agents()).toEqual(['agent-1', 'agent-0']);
});

test('a caller erases a conversation, has met no refusal, and is offered nothing of an admin', async () => {
  await click('link', 'Usage');
  await page.getByRole('table').waitFor();
  expect(await page.getByRole('banner').innerText()).toMatch(/Audit\s+Tenant acme\s+Sign out$/);
  expect(await page.getByText('Every tenant').count()).toBe(0);
  await open('tenants');
  await sees("This page needs an admin's token");

  await click('link', 'Computers');
  await click('link', 'pro-chat');
  await sees('Latest turns');
  expect(refusals).toEqual([]);
  await click('button', 'Erase conversation');
  await confirm('Erase');
  await sees('Erased a conversation');
  await shoot('erased');
  expect((await refusal(acme.api.turns.getTurn({ turnId: TURN_ID }))).reason).toBe('TURN_NOT_FOUND');

  await open('computers?tenant=default');
  await page.getByRole('alert').waitFor();
  await shoot('other-tenant');
  await click('link', 'Go to your own tenant');
  await sees('free-chat');
});

test('an admin erases the tenant that the page is in, once its id is typed', async () => {
  await signIn(cluster.token);
  await open('tenants/acme?tenant=acme');
  await click('button', 'Erase tenant');
  await dialog().getByRole('textbox').fill('a0');
  await confirm('Erase');
  await sees("That is not this tenant's id");
  await dialog().getByRole('textbox').fill('acme');
  await confirm('Erase');
  await sees(/Eras(ing|ed) a tenant/);
  await shoot('erasing');
  await sees('Erased a tenant');
  expect((await refusal(api.tenants.getTenant({ tenantId: 'acme' }))).reason).toBe('TENANT_NOT_FOUND');
});
