// What a release stored opens whole today, and a program written for it keeps working.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { ComputerState, Start, TurnState } from 'casulo';
import { connect as connectNats } from 'nats';
import { chromium } from 'playwright-core';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { sqliteFilesOf, storedEvents, tracesIn } from '../harness/traces.js';
import { useCluster } from '../harness/use-cluster.js';
import { refusal, until } from '../harness/wait.js';
import { serveFiles, visit } from '../harness/web.js';
import { releasedCluster, RELEASES } from './release.js';

const { RUNNING, HIBERNATED, STOPPED, DISCARDED } = ComputerState;
const AGENT = {
  id: 'Ação',
  size: '1cpu-1gb',
  maxSize: '2cpu-2gb',
  locale: 'pt-BR',
  network: ['none'],
  diskBytes: 2 ** 30,
  maxComputers: 9,
  env: { PLAIN: 'olá' },
  secretEnv: { KEY: 's3cret "*', OTHER: '2' },
};
const REPLACED = 'a-secret-that-was-replaced';
const CHANGES = `set -e
  head -c 1M /dev/urandom >data; ln data hard; ln -s data soft; chmod 640 data; mkdir -p 'a folder/empty'
  truncate -s 1T sparse; echo end >>sparse; mkfifo fifo; touch .wh.data $'\\xff'
  python3 -c "import os; os.setxattr('data', 'user.note', b'kept')"
  echo note >~/.note; echo scratch >/tmp/scratch
  sudo sh -ec 'mkdir /srv/own; echo tool >/usr/local/bin/tool; chmod 4755 /usr/local/bin/tool; chown 123:456 /srv/own
    echo "# mine" >>/etc/bash.bashrc; rm /usr/bin/jq; rm -r /etc/skel; mkdir /etc/skel; touch /etc/skel/only'`;
const FILES = `
  paths='/workspace /home/user/.note /tmp/scratch /srv/own /usr/local/bin/tool /etc/bash.bashrc /etc/skel'
  find $paths -type d -printf '%p %m %U:%G\\n' -o -printf '%p %y %m %U:%G %n %l %s %T@\\n' | LC_ALL=C sort
  find $paths -type f -size -9M -exec sha256sum {} + | LC_ALL=C sort
  stat -c %i data hard | uniq | wc -l; du -k sparse; tail -c 4 sparse
  python3 -c "import os; print(os.getxattr('data', 'user.note'))"; type jq 2>&1`;
const SERVER = 'pgrep -f "^python3 -u -m http.server"';
const CASES = RELEASES.flatMap((commit) => ['SQLite', 'PostgreSQL'].map((database) => [commit, database]));

describe.each(CASES)('from %s on %s', (commit, database) => {
  /** `old` is the release's own client, with a caller's token. */
  let cluster, old, admin, stored, waiting, revokedToken, backup, secrets;
  const computers = {};
  useCluster({}, store, releasedCluster(commit, database));
  afterAll(() => [old, admin].forEach((client) => client?.close()));

  const conversation = (state) => ({ agentId: AGENT.id, conversationId: `${state} ç` });
  const connect = (token) => new cluster.release.Casulo({ address: cluster.address, token });

  async function store(started) {
    cluster = started;
    admin = connect(cluster.token);
    old = connect((await admin.api.tokens.createToken({ name: 'backend' })).secret);
    revokedToken = await admin.api.tokens.createToken({ name: 'leaked' });
    await admin.api.tokens.revokeToken({ tokenId: revokedToken.token.id });
    await old.api.agents.putAgent({ agent: { ...AGENT, secretEnv: { KEY: REPLACED } } });
    await old.api.agents.putAgent({ agent: AGENT });

    for (const state of [RUNNING, HIBERNATED, STOPPED, DISCARDED]) {
      computers[state] = await old.turn(conversation(state), async (turn) => {
        expect(await turn.exec(CHANGES)).toMatchObject({ exitCode: 0, stderr: '' });
        await serveFiles(turn, { 'index.html': state });
        const revokedLink = (await turn.exposePort(8000)).url;
        await turn.revokeLinks();
        const { url: link } = await turn.exposePort(8000);
        const [files, server] = [(await turn.exec(FILES)).stdout, (await turn.exec(SERVER)).stdout];
        expect(files).toMatch(
          /^\/usr\/local\/bin\/tool f 4755 0:0 .*^1\n\d{1,2}\tsparse\nend\nb'kept'.*jq: not found/ms,
        );
        if (state === HIBERNATED) waiting = await turn.pause('approval');
        return { computerId: turn.computerId, link, revokedLink, files, server };
      });
    }
    const idOf = (state) => ({ computerId: computers[state].computerId });
    await old.api.computers.hibernateComputer(idOf(HIBERNATED));
    await old.api.computers.resizeComputer({ ...idOf(STOPPED), size: '1cpu-512mb' });
    await old.api.computers.discardComputer(idOf(DISCARDED));
    await until('the erasure', async () => (await cluster.computer(idOf(DISCARDED).computerId)).eraseTime);
    stored = await listEverything();
    expect(stored.computers.map(({ state }) => state)).toEqual([DISCARDED, STOPPED, HIBERNATED, RUNNING]);

    backup = await backUp('backup');
    secrets = [REPLACED, 's3cret', ...keysIn(backup)];
  }

  async function backUp(name) {
    const file = join(cluster.folder, name);
    const flags = cluster.postgres ? ['--database-url', cluster.settings.databaseUrl] : [];
    expect(await cluster.cli(['backup', file, ...flags])).toMatchObject({ code: 0 });
    return file;
  }

  /** A piece of each of the installation's own keys. */
  function keysIn(file) {
    const db = new Database(file, { readonly: true });
    const bodies = db.prepare('SELECT body FROM secrets').pluck().all();
    db.close();
    expect(bodies.length).toBeGreaterThan(1);
    return bodies.map((body) => /[\w+/-]{32}/.exec(body.split('BEGIN PRIVATE KEY-----').at(-1).slice(-120))[0]);
  }

  /** All that the release's API shows, less what time changes. */
  async function listEverything() {
    const { api } = admin;
    const lasting = (each) =>
      each.state === RUNNING ? { ...each, hibernateTime: null, runningSeconds: null, cpuSeconds: null } : each;
    return {
      agents: (await api.agents.listAgents({})).agents,
      tokens: (await api.tokens.listTokens({})).tokens,
      turns: (await api.turns.listTurns({})).turns,
      computers: (await api.computers.listComputers({})).computers.map(lasting),
      nodes: (await api.fleet.listNodes({})).nodes.map(({ id }) => id),
    };
  }

  async function expectWhole(turn, state) {
    expect((await turn.exec(FILES)).stdout).toBe(computers[state].files);
    expect((await turn.exec('printenv PLAIN KEY OTHER')).stdout).toBe('olá\ns3cret "*\n2\n');
    expect((await turn.exec(SERVER)).stdout).toBe(state === STOPPED ? '' : computers[state].server);
    await turn.writeFile('/tmp/written', 'after');
    expect(await turn.readFile('/tmp/written', 'utf8')).toBe('after');
  }

  test("today's coordinator has all that was stored, and works with the release's node agent", async () => {
    await cluster.upgradeCoordinator();
    await until('the node', async () => (await cluster.node(cluster.nodes[0].id)).state.endsWith('READY'));
    expect(await listEverything()).toEqual(stored);
    const leaked = connect(revokedToken.secret);
    expect((await refusal(leaked.api.agents.listAgents({}))).reason).toBe('UNAUTHENTICATED');
    leaked.close();
    await expectWhole(old.computer(computers[RUNNING].computerId), RUNNING);
    expect(await visit(computers[RUNNING].link)).toMatchObject({ status: 200, text: RUNNING });
  });

  test('the secrets that it kept in clear have left no trace', async () => {
    expect(tracesIn([backup], secrets.slice(1))).toHaveLength(secrets.length - 1);
    const copy = await backUp('backup of today');
    expect(tracesIn([copy, ...(cluster.postgres ? [] : sqliteFilesOf(cluster.dataDir))], secrets)).toEqual([]);
  });

  test('all that it stored belongs to the tenant "default", its tokens and events too', async () => {
    const { tokens } = await cluster.api.tokens.listTokens({ tenant: 'default' });
    expect(tokens.map(({ name }) => name).sort()).toEqual(['backend', 'leaked']);
    const { computerId } = computers[RUNNING];
    expect((await cluster.computer(computerId)).tenant).toBe('default');
    const isCreation = ({ type, subject }) => type === 'computer.created' && subject === computerId;
    expect((await storedEvents(cluster)).find(isCreation).tenant).toBe('default');
    const { tenant } = await cluster.api.tenants.putTenant({ tenant: { id: 'newcomer' } });
    const newcomer = cluster.connect({ tenant: tenant.id });
    expect((await newcomer.api.computers.listComputers({})).computers).toEqual([]);
    await until("the new tenant's event in the release's stream", async () => (await storedEvents(newcomer)).length);
  });

  test("today's node agent takes over every computer as it was", async () => {
    const { id } = cluster.nodes[0];
    await cluster.nodes[0].stop();
    await cluster.startNode();
    expect(cluster.nodes[0].id).toBe(id);
    expect(await listEverything()).toEqual(stored);
  });

  test('the waiting turn resumes, with its files and processes', async () => {
    expect((await cluster.turn(waiting.id)).state).toBe(TurnState.WAITING);
    await old.resume(waiting.id, { expectedVersion: waiting.version }, async (turn) => {
      expect(turn.start).toBe(Start.CONTINUED);
      await expectWhole(turn, HIBERNATED);
    });
  });

  test.each([
    [RUNNING, Start.CONTINUED],
    [STOPPED, Start.RESTARTED],
  ])("a computer that was %s is whole for the release's client and for today's", async (state, start) => {
    await old.turn(conversation(state), async (turn) => {
      expect([turn.computerId, turn.start]).toEqual([computers[state].computerId, start]);
      await expectWhole(turn, state);
    });
    await cluster.casulo.turn(conversation(state), (turn) => expectWhole(turn, state));
  });

  // One has the release's guest, and the other only its image. The database has no part in this.
  test(`the browser works in a computer that was ${database === 'SQLite' ? RUNNING : STOPPED}`, async () => {
    await old.turn(conversation(database === 'SQLite' ? RUNNING : STOPPED), async (turn) => {
      await turn.writeFile('/tmp/form.html', '<meta charset="utf-8"><input style="width: 100%; height: 100vh">');
      const remote = await chromium.connectOverCDP((await turn.browser.open('file:///tmp/form.html')).cdpUrl);
      const [page] = remote.contexts()[0].pages();
      await until('the field to have the focus', async () => {
        await turn.browser.click(600, 500);
        return page.evaluate('document.activeElement.localName === "input"');
      });
      await turn.browser.type('São Paulo');
      await expect.poll(() => page.inputValue('input'), { timeout: 20_000 }).toBe('São Paulo');
      await remote.close();
    });
  });

  test('links still work, and revoked ones still do not', async () => {
    for (const state of [RUNNING, HIBERNATED]) {
      expect(await visit(computers[state].link)).toMatchObject({ status: 200, text: state });
      expect((await visit(computers[state].revokedLink)).status).toBeGreaterThanOrEqual(400);
    }
  });

  test("the release's guest refuses what it would ignore about a file, and today's does it", async () => {
    const [before, now] = [RUNNING, STOPPED].map((state) => cluster.casulo.computer(computers[state].computerId));
    for (const call of [
      (computer) => computer.writeFile('/tmp/of-root', '', { user: 'root' }),
      (computer) => computer.stat('data', { details: true }),
      (computer) => computer.fileLink('data'),
    ]) {
      expect((await refusal(call(before))).reason).toBe('UNSUPPORTED');
      await call(now);
    }
    expect((await refusal(before.stat('/tmp/of-root'))).reason).toBe('FILE_NOT_FOUND');
  });

  test("the release's guest refuses what it would ignore about a command, and code", async () => {
    const { processes, code } = cluster.api;
    const { computerId } = computers[RUNNING];
    const background = { computerId, command: 'sleep 600', role: 'PROCESS_ROLE_BACKGROUND', processId: 'old' };
    for (const call of [
      () => processes.exec({ computerId, command: 'true', user: 'root' }),
      () => processes.exec({ ...background, follow: true }),
      async function* () {
        yield* processes.exec(background);
        yield* processes.attach({ computerId, processId: 'old', onlyNew: true });
      },
      () => code.runCode({ computerId, code: '1' }),
    ])
      expect((await refusal(call())).reason).toBe('UNSUPPORTED');
    await processes.killProcess({ computerId, processId: 'old' });
    const onOldImage = code.runCode({ computerId: computers[STOPPED].computerId, code: '1' });
    expect((await refusal(onOldImage)).message).toContain('pip install ipykernel');
  });

  test('the stopped one is on a disk, and one that ran moves onto a disk when it next starts', async () => {
    const ownIds = async (state) =>
      (await cluster.casulo.computer(computers[state].computerId).exec('cat /proc/self/uid_map')).stdout.match(
        /\d+/g,
      )[1] !== '0';
    expect([await ownIds(STOPPED), await ownIds(HIBERNATED)]).toEqual([true, false]);
    const { computerId } = computers[HIBERNATED];
    await old.api.computers.resizeComputer({ computerId, size: '1cpu-512mb' });
    await old.turn(conversation(HIBERNATED), async (turn) => {
      expect((await turn.exec(FILES)).stdout).toBe(computers[HIBERNATED].files);
    });
    expect(await ownIds(HIBERNATED)).toBe(true);
  });

  test("a discarded computer's conversation hears why, and events go on without a gap", async () => {
    const nats = await connectNats({ servers: cluster.natsUrl });
    onTestFinished(() => nats.close());
    const heard = [];
    nats.subscribe('casulo.events.turn.ended.*', {
      callback: (_, { data }) => heard.push(cluster.release.parseEvent(data)),
    });
    await nats.flush();
    const turn = await old.turn(conversation(DISCARDED), (begun) => begun);
    await until('its event on the same subject', () => heard.some(({ data }) => data.turn.id === turn.id));
    expect([turn.start, turn.explanation.cause]).toEqual([Start.CLEAN, 'CAUSE_REQUESTED']);
    await cluster.turnEnded(turn);
    const numbers = [...new Set(cluster.eventsOf(computers[STOPPED].computerId).map(({ data }) => data.sequence))];
    expect(numbers.length).toBeGreaterThan(6);
    expect(numbers).toEqual(numbers.map((_, at) => at + 1));
  });

  // Once, since it sends the release's image.
  if (database === 'SQLite')
    test('with an object store, one that has a disk is archived and comes back, and one that has none says why it waits', async () => {
      const { settings } = cluster;
      mkdirSync(join(cluster.folder, 'store'));
      await cluster.coordinator.stop();
      cluster.settings = { ...settings, objectStore: `file://${cluster.folder}/store` };
      await cluster.startCoordinator();
      cluster.settings = settings;
      const computerOf = (state) => cluster.casulo.computer(computers[state].computerId);
      expect((await refusal(computerOf(RUNNING).save())).message).toContain('once it has been stopped');
      expect((await computerOf(HIBERNATED).archive()).state).toBe(ComputerState.ARCHIVED);
      const files = await old.turn(conversation(HIBERNATED), async (turn) => (await turn.exec(FILES)).stdout);
      expect(files).toBe(computers[HIBERNATED].files);
    }, 600_000);

  test("the release's backup is restored today", async () => {
    await cluster.coordinator.stop();
    await cluster.newDatabase();
    expect(await cluster.restore(backup)).toMatchObject({ code: 0 });
    await cluster.startCoordinator();
    expect((await old.api.agents.listAgents({})).agents).toEqual(stored.agents);
    expect((await old.api.turns.listTurns({})).turns).toEqual(stored.turns);
    await old.turn(conversation(RUNNING), (turn) => expectWhole(turn, RUNNING));
  });
});
