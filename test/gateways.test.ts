import { generateKeyPairSync, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { get } from 'node:https';
import { ComputerState } from 'casulo';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { FileServiceDefinition, ProcessServiceDefinition } from '../shared/api.js';
import { COORDINATOR_NAME } from '../shared/certificates.js';
import { GatewayServiceDefinition, InsideServiceDefinition } from '../shared/node-protocol.js';
import { fetchAuthority } from '../shared/rpc/authority.js';
import { Channel } from '../shared/rpc/channel.js';
import { parseEndpoint } from '../shared/rpc/listen.js';
import { Fleet } from './harness/fleet.js';
import { freePort, freeze, runCasulo, toFlags } from './harness/programs.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { collect, readUntil, refusal, until } from './harness/wait.js';
import { beginVisit, launchChromium, openSocket, visit } from './harness/web.js';

const SERVER = `require('http').createServer((request, response) => {
  if (request.url === '/poll') return setTimeout(() => response.end('nothing yet'), 6000);
  if (request.url !== '/endless') return response.end('hello');
  response.on('close', () => require('fs').writeFileSync('closed', '')).write('first');
}).listen(3000, () => console.log('listening'))`;

let fleet, casulo, api, vias;
useCluster(
  { gateways: 2, takeoverAfter: '2s', idleTimeout: '16s', renewalInterval: '500ms', nodeTimeout: '60s' },
  (started) => ({ casulo, api } = fleet = started),
  Fleet,
);
beforeAll(() => void (vias = fleet.gateways.map(({ address }) => address)));

async function newPreview(settings) {
  const conversation = await fleet.conversationOf({ size: '1cpu-512mb', ...settings });
  return casulo.turn(conversation, async (turn) => {
    await turn.writeFile('server.js', SERVER);
    const server = await turn.spawn('exec node server.js', { background: true });
    await readUntil(server, 'listening');
    server.detach();
    return { ...(await turn.exposePort(3000)), computer: casulo.computer(turn.computerId) };
  });
}

/** An answer that goes on until its connection is cut. */
async function endless(url, via) {
  const answer = await beginVisit(`${url}endless`, { via });
  expect(answer.statusCode).toBe(200);
  return answer.on('error', () => {}).resume();
}

const health = async (via) => (await visit(`http://${via}/healthz`)).status;
const bytesRead = ({ child }) => Number(/rchar: (\d+)/.exec(readFileSync(`/proc/${child.pid}/io`, 'utf8'))[1]);

test('each gateway serves a preview, and wakes its computer', async () => {
  const { url, computer } = await newPreview();
  for (const via of vias) {
    await api.computers.hibernateComputer({ computerId: computer.computerId });
    expect((await fleet.computer(computer.computerId)).state).toBe(ComputerState.HIBERNATED);
    expect(await visit(url, { via })).toMatchObject({ status: 200, text: 'hello' });
    await expect.poll(async () => (await fleet.computer(computer.computerId)).state).toBe(ComputerState.RUNNING);
  }
});

test('a long poll that goes to each gateway in turn lets its computer hibernate', async () => {
  const { url, computer } = await newPreview();
  const [headers, answers, over] = [{ 'sec-fetch-dest': 'empty' }, [], new AbortController()];
  onTestFinished(() => over.abort());
  const poll = async () => {
    while (!over.signal.aborted)
      answers.push((await visit(`${url}poll`, { headers, via: vias[answers.length % 2] })).text);
  };
  poll().catch(() => {});
  await fleet.event('computer.hibernated', computer.computerId);
  expect(answers.slice(0, 3)).toEqual(Array(3).fill('nothing yet'));
});

test("a file's bytes pass the coordinator by, both ways", async () => {
  const { computer } = await newPreview();
  const [body, { program }] = [randomBytes(48 * MIB), await fleet.active()];
  const upload = await computer.uploadLink('big.bin');
  const before = bytesRead(program);
  expect((await visit(upload.url, { method: 'PUT', body, via: vias[0] })).text).toBe(`{"sizeBytes":${body.length}}`);
  const { url } = await computer.fileLink('big.bin');
  expect((await visit(url, { via: vias[1] })).data.equals(body)).toBe(true);
  expect(bytesRead(program) - before).toBeLessThan(body.length / 8);
  // The coordinator still serves links itself.
  expect((await visit(url, { via: (await fleet.active()).flags.httpListen })).data.equals(body)).toBe(true);
  expect(bytesRead(program) - before).toBeGreaterThan(body.length);
});

test('a link that is altered or expired is refused, though the gateway has just served it', async () => {
  const { computer } = await newPreview();
  const { url } = await computer.fileLink('server.js', { lifetimeMs: 3000 });
  expect((await visit(url)).status).toBe(200);
  const [, , , , , subject] = url.split('/');
  const other = Buffer.from('0 /etc/passwd').toString('base64url');
  expect((await visit(url.replace(subject, other))).text).toContain('This link is not valid');
  await until('the link to expire', async () => (await visit(url)).text.includes('This link has expired'));
});

test('what is not a link goes on to the active coordinator', async () => {
  const root = `http://${vias[1]}`;
  expect((await visit(`${root}/console/`)).text).toContain('<title>Casulo');
  const socket = await openSocket(`${root}/console/socket`);
  expect(socket.readyState).toBe(socket.OPEN);
  socket.close();
  const listed = await visit(`${root}/e2b/sandboxes`, { headers: { 'x-api-key': fleet.token } });
  expect(listed).toMatchObject({ status: 200, text: '[]' });
  const metrics = await visit(`${root}/metrics`, { headers: { authorization: `Bearer ${fleet.token}` } });
  expect(metrics.text).toMatch(/^casulo_gateways 2$/m);
});

test('the command lists the gateways, with their connections', async () => {
  const answer = await endless((await newPreview()).url, vias[0]);
  onTestFinished(() => answer.destroy());
  const line = new RegExp(`${vias[0]} +\\d+ +1 +${fleet.gateways[0].tokenId}`);
  await until('the connection to be listed', async () => line.test((await fleet.cli(['gateway', 'ls'])).stdout));
  const listed = JSON.parse((await fleet.cli(['gateway', 'ls', '--json'])).stdout);
  expect(listed.map(({ address }) => address).sort()).toEqual(vias.toSorted());
});

test('an open screen survives a takeover, and the new coordinator can revoke it', async () => {
  const [person, turn] = await Promise.all([launchChromium(), casulo.beginTurn(fleet.conversation())]);
  onTestFinished(() => person.close());
  await turn.writeFile(
    'page.html',
    `<body style="margin:0"><textarea style="width:100vw;height:100vh" oninput="document.title=value"></textarea>`,
  );
  const { screen } = await turn.browser.open('file:///workspace/page.html');
  const page = await person.newPage({ viewport: { width: 640, height: 400 } });
  const sockets = [];
  page.on('websocket', (socket) => sockets.push(socket));
  await page.goto(screen.controlUrl);
  await page.waitForSelector('body[data-state=live]');
  const other = await openSocket(`${screen.viewUrl}/picture`, { via: vias[1] });

  const old = await fleet.active();
  await old.program.stop('SIGKILL');
  await fleet.active();
  await fleet.allReady();
  await until('typing to arrive', async () => {
    await page.mouse.click(320, 250);
    await page.keyboard.press('z');
    return (await turn.exec('DISPLAY=:0 xdotool search --name "^z"')).exitCode === 0;
  });
  expect(sockets.map((socket) => socket.isClosed())).toEqual([false, false]);
  expect(other.readyState).toBe(other.OPEN);

  await Promise.all([api.screens.revokeLinks({ computerId: turn.computerId }), once(other, 'close')]);
  await until('the sockets to close', () => sockets.every((socket) => socket.isClosed()), 10_000);
  for (const via of vias)
    await until('a refusal', async () => (await visit(screen.viewUrl, { via })).status === 403, 10_000);
  await turn.end();
  await fleet.startCoordinator(old);
});

test('a revocation ends connections in the computer, even if their gateway does not hear of it', async () => {
  const { url, computer } = await newPreview();
  const [answer, { child }] = [await endless(url, vias[1]), fleet.gateways[1].program];
  freeze(child);
  onTestFinished(() => child.kill('SIGCONT'));
  await api.screens.revokeLinks({ computerId: computer.computerId });
  await until(
    'the server to lose its visitor',
    async () => (await computer.exec('test -e closed')).exitCode === 0,
    10_000,
  );
  child.kill('SIGCONT');
  await until('the answer to end', () => answer.destroyed, 10_000);
  await until('a refusal', async () => (await visit(url, { via: vias[1] })).status === 403, 10_000);
});

test("a gateway's certificate and pass open only what one link does", async () => {
  const [{ computer, url }, stranger] = [await newPreview(), await newPreview()];
  const { computerId } = computer;
  const { gatewayToken: token, caFingerprint } = await api.fleet.createGatewayToken({});
  const address = (await fleet.active()).flags.nodeListen;
  const ca = await fetchAuthority(address, caFingerprint, 'gateway');
  const open = (options) => {
    const channel = new Channel({ ...options, unreachable: (details) => new Error(details) });
    onTestFinished(() => channel.close());
    return channel;
  };
  const calls = open({ address, token, tls: { ca, serverName: COORDINATOR_NAME } }).stub(GatewayServiceDefinition);
  const keys = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const [{ welcome }] = await collect(
    calls.attend([{ hello: { publicKey: keys.publicKey.export({ type: 'spki', format: 'der' }) } }]),
  );
  const own = { ca, cert: welcome.certificate, key: keys.privateKey.export({ type: 'pkcs8', format: 'pem' }) };

  const [, , , , fileToken, subject] = (await computer.fileLink('/workspace/server.js')).url.split('/');
  const forFile = await calls.enter({ link: { token: fileToken, subject } });
  const forPort = await calls.enter({ link: { token: new URL(url).hostname.split('.')[0] } });
  const node = open({ address: forFile.address, tls: { ...own, serverName: forFile.serverName } });
  const [files, inside] = [
    node.stub(FileServiceDefinition, forFile.pass),
    node.stub(InsideServiceDefinition, forPort.pass),
  ];
  const path = '/workspace/server.js';
  expect((await files.statFile({ computerId, path })).file.sizeBytes).toBe(SERVER.length);
  const beyond = [
    () => files.readFile({ computerId, path: '/etc/passwd' }),
    () => files.readFile({ computerId: stranger.computer.computerId, path }),
    () => files.writeFile([{ computerId, path }]),
    () => node.stub(InsideServiceDefinition, forFile.pass).tunnel([{ computerId, port: 0 }]),
    () => inside.tunnel([{ computerId, port: 22 }]),
    () => inside.tunnel([{ computerId: stranger.computer.computerId, port: 3000 }]),
    () => inside.act({ computerId }),
  ];
  for (const call of beyond) expect((await refusal(call())).reason).toBe('PERMISSION_DENIED');
  expect((await refusal(files.removeFile({ computerId, path }))).reason).toBe('UNSUPPORTED');
  expect((await refusal(node.stub(ProcessServiceDefinition, forFile.pass).listProcesses({ computerId }))).reason).toBe(
    'UNSUPPORTED',
  );
  expect((await refusal(node.stub(FileServiceDefinition, token).statFile({ computerId, path }))).reason).toBe(
    'UNAUTHENTICATED',
  );

  // Its stream has ended, so the coordinator passes nothing on for it.
  const relayed = get({
    ...parseEndpoint(address),
    ...own,
    servername: COORDINATOR_NAME,
    path: '/healthz',
    agent: false,
  });
  await expect(once(relayed, 'response')).rejects.toMatchObject({ code: 'ECONNRESET' });
  expect((await refusal(fleet.connect({ token }).api.computers.listComputers({}))).reason).toBe('PERMISSION_DENIED');
});

test('a gateway that cannot start says why', async () => {
  const { addresses, gatewayToken, caFingerprint } = await api.fleet.createGatewayToken({});
  const good = {
    coordinator: addresses.join(','),
    gatewayToken,
    caFingerprint,
    httpListen: `127.0.0.1:${await freePort()}`,
  };
  for (const [wrong, words] of [
    [{ gatewayToken: 'casulo_wrong' }, 'casulo gateway join-command'],
    [{ gatewayToken: fleet.token }, 'this needs gateway'],
    [{ caFingerprint: `sha256:${'0'.repeat(64)}` }, 'the token was not sent'],
    [{ httpListen: vias[0] }, '--http-listen'],
    [{ httpListen: '0.0.0.0:7415' }, '--insecure'],
  ]) {
    const { code, stderr } = await runCasulo(['gateway', ...toFlags({ ...good, ...wrong })]);
    expect([code, stderr]).toEqual([1, expect.stringContaining(words)]);
  }
});

test('with no coordinator for long, a gateway cuts its connections, and serves again once there is one', async () => {
  const { url } = await newPreview();
  const answer = await endless(url, vias[0]);
  const active = await fleet.active();
  for (const { program } of [...fleet.coordinators.filter((each) => each !== active), active]) await program.stop();
  expect([await health(vias[0]), answer.destroyed]).toEqual([200, false]);
  await until('the answer to end', () => answer.destroyed);
  expect(await health(vias[0])).toBe(503);
  expect((await visit(url)).text).toContain('This gateway has no coordinator');
  for (const coordinator of fleet.coordinators) await fleet.startCoordinator(coordinator);
  await until('the preview', async () => (await visit(url)).text === 'hello');
});

test('a gateway whose token is revoked stops serving at once, and the other goes on', async () => {
  const { url } = await newPreview();
  for (const via of vias) await until('the gateway', async () => (await health(via)) === 200);
  const [kept, cut] = [await endless(url, vias[0]), await endless(url, vias[1])];
  onTestFinished(() => kept.destroy());
  await api.tokens.revokeToken({ tokenId: fleet.gateways[1].tokenId });
  await until('the answer to end', () => cut.destroyed, 10_000);
  expect([await health(vias[1]), (await visit(url, { via: vias[1] })).status, kept.destroyed]).toEqual([
    503,
    503,
    false,
  ]);
  await fleet.gateways[1].program.says('was revoked');
  expect((await api.fleet.listGateways({})).gateways.map(({ address }) => address)).toEqual([vias[0]]);
});
