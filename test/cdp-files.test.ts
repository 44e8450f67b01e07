import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { afterAll, expect, test, vi } from 'vitest';
import { WebSocket } from 'ws';
import { CdpFiles } from '../client/cdp-files.js';
import { useCluster } from './harness/use-cluster.js';
import { until } from './harness/wait.js';

let turn;
useCluster({}, async ({ api, casulo }) => {
  await api.agents.putAgent({ agent: { id: 'driver', size: '1cpu-2gb' } });
  turn = await casulo.beginTurn({ agentId: 'driver', conversationId: 'files' });
  await turn.writeFile('page.html', '<input type=file><a download=report.txt href="data:text/plain,fresh">get</a>');
  await turn.browser.open('file:///workspace/page.html');
});
const scratch = mkdtempSync(join(tmpdir(), 'casulo-test-'));
afterAll(() => rmSync(scratch, { recursive: true }));
const freshFolder = () => mkdtempSync(join(scratch, 'case-'));
const contentsOf = (folder) => readdirSync(folder).map((name) => `${name}=${readFileSync(join(folder, name))}`);

/** A driver that speaks the protocol itself, in a tab of its own. */
async function drive() {
  const socket = new WebSocket(await turn.browser.localCdpUrl());
  const heard = [];
  await once(
    socket.on('message', (data) => heard.push(JSON.parse(data))),
    'open',
  );
  let last = 0;
  const call = async (method, params, sessionId) => {
    const id = ++last;
    socket.send(JSON.stringify({ id, method, params, sessionId }));
    const { result, error } = await until(method, () => heard.find((each) => each.id === id));
    if (error) throw new Error(error.message);
    return result;
  };
  const { targetId } = await call('Target.createTarget', { url: 'file:///workspace/page.html' });
  const { sessionId } = await call('Target.attachToTarget', { targetId, flatten: true });
  const inPage = (method, params) => call(method, params, sessionId);
  const run = async (expression) => (await inPage('Runtime.evaluate', { expression, userGesture: true })).result;
  await inPage('Page.enable');
  await until('the page', async () => (await run('document.links.length')).value === 1);
  const download = async (domain) => {
    heard.length = 0;
    await run('document.links[0].click()');
    const ended = ({ method, params }) => method === `${domain}.downloadProgress` && params.state !== 'inProgress';
    return (await until('the download', () => heard.find(ended))).params.state;
  };
  return { socket, targetId, call, inPage, run, download };
}

test.each(['Browser', 'Page'])('%s.setDownloadBehavior saves to a local folder until it is undone', async (domain) => {
  const { socket, call, inPage, download } = await drive();
  const set = (params) => (domain === 'Page' ? inPage : call)(`${domain}.setDownloadBehavior`, params);
  const downloadPath = freshFolder();
  await set({ behavior: 'allow', downloadPath });
  expect([await download(domain), contentsOf(downloadPath)]).toEqual(['completed', ['report.txt=fresh']]);
  writeFileSync(join(downloadPath, 'report.txt'), 'mine');
  await set({ behavior: 'default', ...(domain === 'Browser' && { eventsEnabled: true }) });
  expect([await download(domain), contentsOf(downloadPath)]).toEqual(['completed', ['report.txt=mine']]);
  socket.close();
});

test("an upload's copy lasts until the driver closes its page", async () => {
  const { socket, targetId, call, inPage, run } = await drive();
  const path = join(freshFolder(), 'photo.txt');
  writeFileSync(path, 'local');
  const { objectId } = await run('document.querySelector("input")');
  await inPage('DOM.setFileInputFiles', { objectId, files: [path] });
  await expect(inPage('DOM.setFileInputFiles', { objectId, files: [path, '/nowhere'] })).rejects.toThrow('nowhere');
  const copies = async () => (await turn.list('/tmp/casulo-uploads')).length;
  expect(await copies()).toBe(1);
  await call('Target.closeTarget', { targetId });
  await until('the copy to go', async () => (await copies()) === 0);
  socket.close();
});

test("a computer's false news of a download costs no local file", async () => {
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => undefined);
  const files = new CdpFiles({ files: turn, downloads: () => turn.browser.downloads() });
  const message = (method, params) => Buffer.from(JSON.stringify({ method: `Browser.${method}`, params }));
  const begin = (guid) => files.inward(message('downloadWillBegin', { guid, suggestedFilename: 'report.txt' }));
  const end = (guid, filePath) => files.inward(message('downloadProgress', { guid, filePath, state: 'completed' }));
  const downloadPath = freshFolder();
  writeFileSync(join(downloadPath, 'report.txt'), 'mine');
  await files.outward(message('setDownloadBehavior', { behavior: 'allow', downloadPath }));

  const [unannounced, missing, forgotten] = [randomUUID(), randomUUID(), randomUUID()];
  expect(end(unannounced, '/workspace/page.html')).toBeUndefined();
  begin(missing);
  const { params } = JSON.parse(await end(missing, '/workspace/missing'));
  expect(params).toMatchObject({ state: 'canceled', error: expect.stringContaining('/workspace/missing') });
  expect(warn).toHaveBeenCalledWith(expect.stringContaining(params.error), 'CasuloWarning');
  begin(forgotten);
  for (let count = 0; count < 1000; count++) begin(randomUUID());
  expect(end(forgotten, '/workspace/page.html')).toBeUndefined();
  expect(contentsOf(downloadPath)).toEqual(['report.txt=mine']);
});
