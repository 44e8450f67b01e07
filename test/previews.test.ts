import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { existsSync, readFileSync } from 'node:fs';
import { AgentKind, ComputerState } from 'casulo';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { WebSocket } from 'ws';
import { timersChecked } from './harness/timeouts.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { readUntil, until } from './harness/wait.js';
import { beginVisit, launchChromium, openSocket, visit } from './harness/web.js';

const ECHO = `import { createServer } from 'node:http';
import { WebSocketServer } from 'ws';
const server = createServer((request, response) => {
  if (request.url === '/echo') return request.pipe(response);
  if (request.url === '/endless') return response.write('first');
  if (request.url === '/broken') return request.socket.destroy();
  if (request.url === '/away') return response.writeHead(302, { location: 'http://localhost:3000/there', 'set-cookie': 'a=1; Domain=localhost; Path=/' }).end();
  if (request.url === '/never') return;
  if (request.url === '/poll') return setTimeout(() => response.end('nothing yet'), 1500);
  if (request.url === '/slow') return setTimeout(() => response.end('at last'), 5500);
  if (request.url === '/beats' || request.url === '/news') {
    let count = 0;
    const next = () => (request.url === '/beats' ? ': ' : 'data: ') + ++count + '\\n\\n';
    response.setHeader('content-type', 'text/event-stream');
    return setInterval(() => (count < 32 || request.url === '/beats' ? response.write(next()) : response.writableEnded || response.end()), 250);
  }
  if (request.url === '/cached') return response.writeHead(200, { 'content-type': 'text/html', 'cache-control': 'public, max-age=3600' }).end('private page');
  if (request.url === '/cached.js') return response.writeHead(200, { 'cache-control': 'max-age=3600, immutable' }).end('private script');
  if (request.url === '/worker.js') return response.writeHead(200, { 'content-type': 'text/javascript' }).end('onfetch = (event) => event.respondWith(new Response("kept page"))');
  if (request.url.startsWith('/accents')) {
    const name = decodeURI(request.url.slice(9));
    return request.socket.end('HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\nSet-Cookie: n=João\\r\\nLocation: /café\\r\\nContent-Disposition: attachment; filename="' + name + '"\\r\\n\\r\\nhi');
  }
  response.end(JSON.stringify({ url: request.url, ...request.headers }));
});
new WebSocketServer({ server }).on('connection', (socket) => socket.on('message', (data) => socket.send(data)));
server.listen(3000, 'localhost', () => console.log('listening'));`;

/** Copies an installed package and all that it needs into the computer. */
async function install(workspace, name, done = new Set()) {
  const folder = `node_modules/${name}`;
  if (done.has(name) || !existsSync(folder)) return;
  done.add(name);
  await workspace.copyIn(folder, folder);
  const { dependencies, optionalDependencies } = JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'));
  for (const needed of Object.keys({ ...dependencies, ...optionalDependencies }))
    await install(workspace, needed, done);
}

async function echoServer(cluster, conversation = cluster.conversation()) {
  return cluster.casulo.turn(conversation, async (turn) => {
    await install(turn, 'ws');
    await turn.writeFile('echo.mjs', ECHO);
    const server = await turn.spawn('node echo.mjs', { background: true });
    await readUntil(server, 'listening');
    server.detach();
    return { computer: cluster.casulo.computer(turn.computerId), ...(await turn.exposePort(3000)) };
  });
}

const tokenOf = (link) => /[a-z2-7]{56}/.exec(link)[0];

describe('previews', () => {
  let cluster, casulo, api, person;
  useCluster(
    { idleTimeout: '4s', renewalInterval: '250ms', stopAfter: '8s' },
    (started) => ({ casulo, api } = cluster = started),
  );
  beforeAll(async () => {
    person = await launchChromium();
  });
  afterAll(() => person?.close());
  const reaches = (id, state) => until(state, async () => (await cluster.computer(id)).state === state);

  test("a Vite dev server, with hot reload, works through an App's link, after hibernation and a stop too", async () => {
    const startCommand = 'exec node node_modules/vite/bin/vite.js --port $PORT';
    const conversation = await cluster.conversationOf({ kind: AgentKind.APP, startCommand, env: { PORT: '5173' } });
    const write = (text) =>
      casulo.turn(conversation, (turn) =>
        turn.writeFile(
          'src/main.js',
          `document.body.textContent = '${text}';\nif (import.meta.hot) import.meta.hot.accept();`,
        ),
      );
    await write('one');
    const { url, computerId } = await casulo.turn(conversation, async (turn) => {
      await turn.writeFile('index.html', '<!doctype html><body><script type="module" src="/src/main.js"></script>');
      await install(turn, 'vite');
      return { ...(await turn.exposePort(5173)), computerId: turn.computerId };
    });

    const page = await person.newPage();
    const says = (text) => page.waitForFunction((wanted) => document.body?.textContent === wanted, text);
    const open = async (text) => {
      const connected = page.waitForEvent('console', (message) => message.text().includes('[vite] connected'));
      await page.goto(url);
      await Promise.all([says(text), connected]);
      await page.evaluate('window.sameLoad = true');
    };
    const hotReload = async (text) => {
      await write(text);
      await says(text);
      expect(await page.evaluate('window.sameLoad')).toBe(true);
    };
    // Its start command has failed until Vite was installed, and waits before it tries again.
    await until('the server', async () => (await visit(url)).status === 200);
    await open('one');
    await hotReload('two');

    await reaches(computerId, ComputerState.HIBERNATED);
    await hotReload('three');
    await reaches(computerId, ComputerState.HIBERNATED);
    await open('three');

    await page.goto('about:blank');
    await reaches(computerId, ComputerState.STOPPED);
    await open('three');
    await hotReload('four');
    await page.close();
  });

  test("an App's start command is started again when it dies, is not doubled by a restart, and follows its agent", async () => {
    const conversation = await cluster.conversationOf({
      kind: AgentKind.APP,
      startCommand: 'sleep 601 & exec sleep 602',
    });
    let turn = await casulo.beginTurn(conversation);
    const runs = (wanted) =>
      until(wanted, async () => (await turn.exec('ps -C sleep -o args= | sort | xargs')).stdout.trim() === wanted);
    const apps = async () => (await turn.processes()).filter(({ service }) => service === 'app');
    await runs('sleep 601 sleep 602');
    await turn.exec('pkill -f "^sleep 602"');
    await until('a second start', async () => (await apps()).length === 2);
    await runs('sleep 601 sleep 602');

    await cluster.nodes[0].stop('SIGKILL');
    await cluster.startNode();
    await api.agents.putAgent({ agent: { id: conversation.agentId, locale: 'pt-BR' } });
    await turn.end();
    turn = await casulo.beginTurn(conversation);
    await timersChecked(turn);
    expect((await turn.exec('pgrep -fc "^sleep 602"')).stdout).toBe('1\n');
    for (const [startCommand, running] of [
      ['sleep 603', 'sleep 603'],
      ['', ''],
    ]) {
      await turn.end();
      await api.agents.putAgent({ agent: { id: conversation.agentId, startCommand }, updateMask: ['start_command'] });
      turn = await casulo.beginTurn(conversation);
      await runs(running);
    }
    expect(await apps()).toHaveLength(3);
  });

  test('a server sees localhost, its visitor sees the link, and bodies and sockets pass whole', async () => {
    const { url, computer } = await echoServer(cluster);
    const { origin } = new URL(url);
    const seen = JSON.parse((await visit(`${url}healthz?a=%20`, { headers: { origin } })).text);
    expect(seen).toMatchObject({ url: '/healthz?a=%20', host: 'localhost:3000', origin: 'http://localhost:3000' });
    expect((await visit(`${url}away`)).headers).toMatchObject({
      location: `${origin}/there`,
      'set-cookie': ['a=1; Path=/'],
    });
    expect(await visit(`${url}broken`)).toMatchObject({ status: 502, text: expect.stringContaining('did not answer') });

    const socket = await openSocket(`${url}live`);
    await reaches(computer.computerId, ComputerState.HIBERNATED);
    socket.send('wake up');
    await until('the echo', () => socket.received.join() === 'wake up');
    socket.close();
    const body = randomBytes(20 * MIB);
    expect((await visit(`${url}echo`, { method: 'POST', body })).data.equals(body)).toBe(true);
  });

  test("a preview's scripts can read neither another preview nor Casulo's pages", async () => {
    const [mine, theirs] = [await echoServer(cluster), await echoServer(cluster)];
    for (const link of [theirs.url, `http://${cluster.httpAddress}/healthz`])
      expect((await visit(link)).status).toBe(200);
    const page = await person.newPage();
    await page.goto(mine.url);
    const reads = (link) =>
      page.evaluate(
        (target) =>
          fetch(target).then(
            () => true,
            () => false,
          ),
        link,
      );
    expect([
      await reads(mine.url),
      await reads(theirs.url),
      await reads(`http://${cluster.httpAddress}/healthz`),
    ]).toEqual([true, false, false]);
    await page.close();
  });

  test('a visitor who leaves with requests still queued does not keep the computer awake', async () => {
    const { url, computer } = await echoServer(cluster);
    const { host, port } = new URL(url);
    const socket = connect(Number(port), '127.0.0.1');
    socket.write(`GET /endless HTTP/1.1\r\nhost: ${host}\r\n\r\n`.repeat(3));
    expect(String(await once(socket, 'data'))).toMatch(/^HTTP\/1.1 200 /);
    socket.destroy();
    await reaches(computer.computerId, ComputerState.HIBERNATED);
  });

  test('headers pass byte for byte, and a front proxy does not show', async () => {
    const { url } = await echoServer(cluster);
    const { origin, host } = new URL(url);
    const text = (bytes) => Buffer.from(String(bytes), 'latin1').toString();
    const bytes = (text) => Buffer.from(text).toString('latin1');
    for (const name of ['relatório.txt', '報告.txt']) {
      for (const method of ['GET', 'HEAD']) {
        const { status, headers } = await visit(`${url}accents/${name}`, { method });
        expect([
          status,
          ...['set-cookie', 'location', 'content-disposition'].map((each) => text(headers[each])),
        ]).toEqual([200, 'n=João', '/café', `attachment; filename="${name}"`]);
      }
    }
    const fronted = { 'x-forwarded-host': host, 'x-forwarded-proto': 'https', forwarded: `host=${host};proto=https` };
    const own = { cookie: bytes('n=João'), 'x-forwarded-for': '192.0.2.1' };
    const answer = await visit(url, { headers: { origin, ...fronted, ...own } });
    expect(JSON.parse(answer.text)).toMatchObject({ host: 'localhost:3000', origin: 'http://localhost:3000', ...own });
    expect(Object.keys(JSON.parse(answer.text)).filter((name) => name in fronted)).toEqual([]);
  });

  test("a revoked link shows nothing from the browser's cache, and says why in the agent's locale", async () => {
    const { url, computer } = await echoServer(cluster, await cluster.conversationOf({ locale: 'pt-BR' }));
    const page = await person.newPage();
    const script = () => page.evaluate(() => fetch('/cached.js').then((response) => response.status));
    await page.goto(`${url}cached`);
    expect([await page.innerText('body'), await script()]).toEqual(['private page', 200]);
    expect((await visit((await computer.exposePort(8080)).url)).text).toContain('Nada está escutando na porta 8080');
    await page.goto('about:blank');
    await computer.revokeLinks();
    await page.goBack();
    expect([await page.innerText('h1'), await page.getAttribute('html', 'lang'), await script()]).toEqual([
      'Este link não é válido',
      'pt-BR',
      403,
    ]);
    await page.close();
    const nowhere = `http://${cluster.httpAddress}/nowhere`;
    expect((await visit(nowhere, { headers: { 'accept-language': 'pt-BR,en;q=0.5' } })).text).toContain('Não há nada');
  });

  test("nor does a revoked link's service worker live on", async () => {
    const { url, computer } = await echoServer(cluster);
    const page = await person.newPage();
    const shown = () =>
      page.goto(url).then(
        () => page.innerText('body'),
        () => '',
      );
    await page.goto(url);
    await page.evaluate('navigator.serviceWorker.register("/worker.js").then(() => navigator.serviceWorker.ready)');
    expect(await shown()).toBe('kept page');
    await computer.revokeLinks();
    // A browser looks for a new worker a moment after each visit.
    await page.evaluate('navigator.serviceWorker.ready.then((worker) => worker.update()).catch(() => {})');
    await until('the notice', async () => (await shown()).includes('not valid'));
    await page.close();
  });

  test('silent streams, heartbeats and long polls let a computer hibernate', async () => {
    const conversation = cluster.conversation();
    const { url, computer } = await echoServer(cluster, conversation);
    // It keeps the computer awake until all of them are seen to be under way.
    const turn = await casulo.beginTurn(conversation);
    let open = true;
    const [begun, ended, answers] = [[], [], []];
    for (const path of ['endless', 'never', 'beats'])
      beginVisit(url + path)
        .then((response) => (begun.push(path), response.toArray()))
        .catch(() => {})
        .then(() => ended.push(path));
    const poll = () =>
      visit(`${url}poll`, { headers: { 'sec-fetch-dest': 'empty' } }).then(
        ({ text }) => (answers.push(text), open && poll()),
        () => {},
      );
    poll();
    const socket = await openSocket(url);
    const beating = setInterval(() => socket.send('{"type":"ping"}'), 250);
    try {
      await until('a poll and a heartbeat', () => answers.length > 0 && socket.received.length > 0);
      await until('the streams', () => begun.includes('endless') && begun.includes('beats'));
      expect([answers[0], ended]).toEqual(['nothing yet', []]);
      await turn.end();
      // It is stopped only after it has stayed hibernated.
      await cluster.event('computer.stopped', computer.computerId);
    } finally {
      open = false;
      clearInterval(beating);
      await api.computers.discardComputer({ computerId: computer.computerId });
    }
  });

  test('a slow answer, and a stream with news, keep a computer awake to their end', async () => {
    const [one, other] = await Promise.all([echoServer(cluster), echoServer(cluster)]);
    const [slow, news] = await Promise.all([visit(`${one.url}slow`), visit(`${other.url}news`)]);
    expect([slow.text, news.text]).toEqual(['at last', expect.stringContaining('data: 32\n')]);
  });

  test('requests share a connection to the server, but not across turns, nor once it has closed it', async () => {
    const conversation = cluster.conversation();
    const turn = await cluster.casulo.beginTurn(conversation);
    const script = `require("http").createServer((request, response) => {
      if (request.url === "/drop" && request.socket.used) return request.socket.destroy();
      request.socket.used = true;
      response.end(String(request.socket.remotePort));
    }).listen(3000, () => console.log("up"))`;
    await readUntil(await turn.spawn(`exec node -e '${script}'`, { background: true }), 'up');
    const { url } = await turn.exposePort(3000);
    const connection = async (path = '', options) => (await visit(url + path, options)).text;
    const shared = await until('a shared connection', async () => {
      const [first, second] = [await connection(), await connection()];
      return first === second && first;
    });
    const afterDrop = await connection('drop');
    expect(afterDrop).toMatch(/^\d+$/);
    const posted = await connection('', { method: 'POST', body: 'once' });
    await turn.end();
    expect(new Set([shared, afterDrop, posted, await connection()]).size).toBe(4);
  });

  test('a port with no server gives a page that says so', async () => {
    await cluster.cli(['exec', 'empty', '--', 'true']);
    const link = (await cluster.cli(['expose', 'empty', '8080'])).stdout.trim();
    expect(await visit(link)).toMatchObject({
      status: 502,
      text: expect.stringContaining('Nothing is listening on port 8080'),
    });
    expect(await openSocket(link)).toBe(502);
  });

  test('revoking or discarding ends links and their connections, and no other', async () => {
    const [one, other] = await Promise.all([echoServer(cluster), echoServer(cluster)]);
    const socket = await openSocket(one.url);
    expect(socket.readyState).toBe(WebSocket.OPEN);
    const response = await beginVisit(`${one.url}endless`);
    expect(response.statusCode).toBe(200);
    const endless = response.toArray().then(
      () => 'whole',
      () => 'cut',
    );
    await one.computer.revokeLinks();
    await until('the socket to close', () => socket.readyState === socket.CLOSED);
    expect([await endless, (await visit(one.url)).status, (await visit(other.url)).status]).toEqual(['cut', 403, 200]);

    const fresh = await one.computer.exposePort(3000);
    await cluster.coordinator.stop('SIGKILL');
    await cluster.startCoordinator();
    expect([(await visit(one.url)).status, (await visit(fresh.url)).status]).toEqual([403, 200]);
    await api.computers.discardComputer({ computerId: one.computer.computerId });
    expect((await visit(fresh.url)).status).toBe(403);
  });
});

describe('links', () => {
  let cluster;
  useCluster({ linkLifetime: '8s', previewDomain: 'previews.example' }, (started) => (cluster = started));

  test('serve one computer and one purpose, unaltered, until they expire; an open viewer goes on', async () => {
    const [one, other] = [await echoServer(cluster), await echoServer(cluster)];
    await one.computer.browser.open();
    const { screen, cdpUrl } = await one.computer.browser.open();
    const [{ url }, elsewhere] = [await one.computer.exposePort(3000), await other.computer.exposePort(3000)];
    const swapped = (link, token) => link.replace(tokenOf(link), token);
    expect(new URL(url).hostname).toBe(`${tokenOf(url)}.previews.example`);
    const viewer = await openSocket(`${screen.viewUrl}/status`);
    expect([(await visit(url)).status, (await visit(screen.viewUrl)).status]).toEqual([200, 200]);

    const refused = [
      visit(swapped(url, tokenOf(url).slice(0, -1) + (tokenOf(url).endsWith('a') ? 'b' : 'a'))),
      visit(swapped(url, tokenOf(elsewhere.url).slice(0, 13) + tokenOf(url).slice(13))),
      visit(swapped(url, tokenOf(screen.controlUrl))),
      visit(swapped(screen.viewUrl, tokenOf(url))),
      visit(swapped(screen.viewUrl, tokenOf(cdpUrl))),
    ];
    for (const answer of refused)
      expect(await answer).toMatchObject({ status: 403, text: expect.stringContaining('not valid') });
    expect(await openSocket(swapped(cdpUrl, tokenOf(screen.controlUrl)))).toBe(403);

    await until('the links to expire', async () => (await visit(url)).status === 403);
    expect((await visit(screen.viewUrl)).text).toContain('expired');
    expect([await openSocket(cdpUrl), await openSocket(`${screen.viewUrl}/picture`)]).toEqual([403, 403]);
    const withTicket = swapped(screen.viewUrl, JSON.parse(viewer.received[0]).ticket);
    expect((await visit(withTicket)).status).toBe(403);
    const back = await openSocket(`${withTicket}/status`);
    expect([viewer.readyState, JSON.parse(await until('a status', () => back.received[0])).control]).toEqual([
      viewer.OPEN,
      false,
    ]);
    [viewer, back].forEach((socket) => socket.close());
  });
});
