import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { AgentKind, Cause, ComputerState, Start } from 'casulo';
import { describe, expect, test } from 'vitest';
import { GIB, ms, useCluster } from './harness/use-cluster.js';
import { readUntil, refusal, until } from './harness/wait.js';

const SERVER = 'exec python3 -u -m http.server 8000';
const HOG = `python3 -c "b'x' * (700 << 20)"`;
const FETCH = 'curl -s localhost:8000/note.txt';

describe('a computer left alone', () => {
  let cluster;
  const timers = { idleTimeout: '2s', renewalInterval: '200ms', stopAfter: '5s', discardAfter: '8s' };
  useCluster(timers, (started) => (cluster = started));

  test('continues, hibernates, stops and expires, and each turn is told what is left', async () => {
    const { casulo } = cluster;
    const conversation = cluster.conversation();
    const id = await casulo.turn(conversation, async (turn) => {
      expect([turn.start, turn.explanation]).toEqual([Start.CLEAN, undefined]);
      await turn.writeFile('note.txt', 'kept');
      await turn.exec('echo installed | sudo tee /usr/local/share/package');
      const server = await turn.spawn(SERVER, { background: true });
      await readUntil(server, 'Serving');
      server.detach();
      return turn.computerId;
    });
    const expectContinued = () =>
      casulo.turn(conversation, async (turn) => {
        expect([turn.computerId, turn.start, turn.explanation]).toEqual([id, Start.CONTINUED, undefined]);
        expect((await turn.exec(FETCH)).stdout).toBe('kept');
      });
    await expectContinued();

    const hibernated = await cluster.event('computer.hibernated', id);
    expect(hibernated.data.explanation.cause).toBe(Cause.IDLE);
    expect(ms(cluster.eventsOf(id, 'turn.ended').at(-1).time, hibernated.time)).toBeGreaterThanOrEqual(2000);
    expect((await (await cluster.container(id)).inspect()).State.Paused).toBe(true);
    await expectContinued();

    await cluster.event('computer.stopped', id);
    await casulo.turn(conversation, async (turn) => {
      expect([turn.computerId, turn.start, turn.explanation.cause]).toEqual([id, Start.RESTARTED, Cause.IDLE]);
      expect((await turn.exec('cat note.txt /usr/local/share/package')).stdout).toBe('keptinstalled\n');
      expect((await turn.exec(FETCH)).exitCode).not.toBe(0);
    });

    await cluster.event('computer.discarded', id);
    const erased = await until(
      'the files to go',
      async () => (await cluster.computer(id)).eraseTime && cluster.computer(id),
    );
    expect(erased.state).toBe(ComputerState.DISCARDED);
    expect(erased.runningSeconds).toBeGreaterThan(6);
    expect(erased.cpuSeconds).toBeGreaterThan(0);
    expect(await cluster.container(id)).toBeUndefined();
    await casulo.turn(conversation, async (turn) => {
      expect(turn.computerId).not.toBe(id);
      expect([turn.start, turn.explanation.cause]).toEqual([Start.CLEAN, Cause.EXPIRED]);
      expect(turn.explanation.message).toContain('expired');
      expect((await turn.exec('ls')).stdout).toBe('');
    });

    const turn = ['turn.began', 'turn.ended'];
    const sleep = ['computer.hibernated', 'computer.stopped'];
    const types = cluster.eventsOf(id).map((event) => event.type);
    // With these timers, a warning is due about when the computer is stopped.
    expect(types.slice(types.lastIndexOf('turn.ended'))).toContain('computer.expiring');
    expect(types.filter((type) => type !== 'computer.expiring')).toEqual([
      ...['computer.created', ...turn, ...turn, 'computer.hibernated'],
      ...['computer.woke', ...turn, ...sleep],
      ...['computer.woke', ...turn, ...sleep, 'computer.discarded'],
    ]);
    expect(cluster.eventsOf(id).map((event) => event.data.sequence)).toEqual(
      cluster.eventsOf(id).map((_, at) => at + 1),
    );
  });

  test('reading about it or watching it does not keep it awake, and any use wakes it', async () => {
    const { casulo, api } = cluster;
    const { computerId, watcher } = await casulo.turn(cluster.conversation(), async (turn) => ({
      computerId: turn.computerId,
      watcher: await turn.spawn('echo up; sleep 600', { background: true }),
    }));
    await readUntil(watcher, 'up');
    const usage = api.computers.watchUsage({ computerId })[Symbol.asyncIterator]();
    expect((await usage.next()).value.usage).toMatchObject({ memoryLimitBytes: 2 * GIB });
    await until('it to hibernate', async () => (await cluster.computer(computerId)).state === ComputerState.HIBERNATED);
    expect((await cluster.computer(computerId)).hibernateTime).toBeUndefined();

    await casulo.computer(computerId).writeFile('a', 'b');
    expect((await cluster.computer(computerId)).hibernateTime.getTime()).toBeGreaterThan(Date.now());
    await api.computers.discardComputer({ computerId });
    expect((await watcher.wait()).explanation.cause).toBe(Cause.REQUESTED);
    await until('the usage stream to close', async () => (await usage.next()).done);
  });

  test.each([
    ['pauses a made-up turn', 'CASULO_TURN_ID=x casulo-turn pause approval'],
    ['opens pages', 'for _ in 1 2 3 4; do xdg-open about:blank & done; wait'],
    ['runs out of memory', HOG],
    ['has an App that keeps dying', 'sleep 1', { kind: AgentKind.APP, size: '', startCommand: 'exit 1' }],
  ])('it stays asleep though it %s over and over', async (_, step, settings) => {
    const conversation = await cluster.conversationOf({ size: '1cpu-512mb', ...settings });
    const id = await cluster.casulo.turn(conversation, async (turn) => {
      // A browser that dies at once lets the most requests through.
      expect((await turn.exec('sudo ln -sf /bin/false "$(command -v chromium)"')).exitCode).toBe(0);
      const loop = await turn.spawn(`while :; do ${step}; echo again; done`, { background: true });
      await readUntil(loop, 'again');
      loop.detach();
      const appDied = async () => (await turn.processes()).some(({ service, exit }) => service === 'app' && exit);
      if (settings?.startCommand) await until('the App to die', appDied);
      return turn.computerId;
    });
    expect((await cluster.event('computer.stopped', id)).data.explanation.cause).toBe(Cause.IDLE);
    expect(cluster.eventsOf(id, 'computer.woke')).toEqual([]);
    if (step === HOG) await cluster.event('memory.exhausted', id);
  });

  test('a command outside any turn keeps it awake for as long as its stream is open', async () => {
    const computerId = await cluster.casulo.turn(cluster.conversation(), (turn) => turn.computerId);
    const startedAt = new Date();
    expect((await cluster.casulo.computer(computerId).exec('sleep 5; echo done')).stdout).toBe('done\n');
    const first = await cluster.event('computer.hibernated', computerId);
    expect(ms(startedAt, first.time)).toBeGreaterThan(5000);
  });
});

describe('a computer on request', () => {
  let cluster;
  useCluster({}, (started) => (cluster = started));
  const limits = async (id) => {
    const { Memory, MemorySwap, CpuQuota, CpuPeriod } = (await (await cluster.container(id)).inspect()).HostConfig;
    // The kernel keeps whole pages.
    return { Memory, MemorySwap: MemorySwap - (MemorySwap % 4096), cpus: CpuQuota / CpuPeriod };
  };

  test('grows with everything kept, even frozen, and shrinks by stopping', async () => {
    const { casulo, api } = cluster;
    const conversation = await cluster.conversationOf({ size: '1cpu-512mb' });
    const turn = await casulo.beginTurn(conversation);
    const { computerId } = turn;
    expect(await limits(computerId)).toEqual({ Memory: GIB / 2, MemorySwap: GIB / 2, cpus: 1 });
    expect((await turn.exec('nproc; echo kept > note')).stdout).toBe('1\n');
    await turn.spawn('sleep 600', { background: true });

    await api.computers.resizeComputer({ computerId, size: '2cpu-2gb' });
    expect((await refusal(api.computers.resizeComputer({ computerId, size: '1cpu-1gb' }))).reason).toBe(
      'TURN_IN_PROGRESS',
    );
    expect((await refusal(api.computers.hibernateComputer({ computerId }))).reason).toBe('TURN_IN_PROGRESS');
    await turn.end();
    const { computer } = await api.computers.hibernateComputer({ computerId });
    expect([computer.state, computer.explanation.cause]).toEqual([ComputerState.HIBERNATED, Cause.REQUESTED]);
    await api.computers.resizeComputer({ computerId, size: '4cpu-6gb' });
    expect(await limits(computerId)).toEqual({ Memory: 6 * GIB, MemorySwap: 6 * GIB, cpus: 4 });
    await casulo.turn(conversation, async (next) => {
      expect([next.start, next.computer.size]).toEqual([Start.CONTINUED, '4cpu-6gb']);
      expect((await next.exec('pgrep -xc sleep')).stdout).toBe('1\n');
    });

    const shrunk = await api.computers.resizeComputer({ computerId, size: '1cpu-1gb' });
    expect([shrunk.computer.state, shrunk.computer.size]).toEqual([ComputerState.STOPPED, '1cpu-1gb']);
    // A call outside any turn restarts it. The conversation still hears of the loss.
    expect(await casulo.computer(computerId).readFile('note', 'utf8')).toBe('kept\n');
    await casulo.turn(conversation, (next) => {
      expect([next.start, next.explanation.cause]).toEqual([Start.RESTARTED, Cause.REQUESTED]);
    });
    expect(await limits(computerId)).toEqual({ Memory: GIB, MemorySwap: GIB, cpus: 1 });
  });

  test('is discarded with its open turn, and `clean` gives a new one', async () => {
    const { casulo, api } = cluster;
    const conversation = cluster.conversation();
    const first = await casulo.beginTurn(conversation);
    const running = await first.spawn('touch old; sleep 600');
    const { computer } = await api.computers.discardComputer({ computerId: first.computerId });
    expect([computer.state, computer.eraseTime]).toEqual([ComputerState.DISCARDED, expect.any(Date)]);
    expect((await running.wait()).explanation.cause).toBe(Cause.REQUESTED);
    expect((await first.ended()).explanation.cause).toBe(Cause.REQUESTED);
    expect((await refusal(casulo.computer(first.computerId).exec('true'))).reason).toBe('COMPUTER_DISCARDED');
    expect((await api.computers.discardComputer({ computerId: first.computerId })).computer).toEqual(computer);

    const second = await casulo.turn(conversation, async (turn) => {
      expect((await turn.exec('touch new; ls')).stdout).toBe('new\n');
      return turn.computerId;
    });
    await casulo.turn({ ...conversation, clean: true }, async (turn) => {
      expect([turn.start, turn.explanation.cause]).toEqual([Start.CLEAN, Cause.REQUESTED]);
      expect((await turn.exec('ls')).stdout).toBe('');
    });
    expect(await cluster.container(second)).toBeUndefined();
  });

  test('has the same totals in its last event as ever after, and they reach to its end', async () => {
    const turn = await cluster.casulo.beginTurn(cluster.conversation());
    const { computerId } = turn;
    const startedBy = performance.now();
    await turn.exec('timeout 0.7 sha256sum /dev/zero');
    const leastSeconds = (performance.now() - startedBy) / 1000;
    const { computer } = await cluster.api.computers.discardComputer({ computerId });
    const told = (await cluster.event('computer.discarded', computerId)).data.computer;
    const totals = ({ runningSeconds, cpuSeconds }) => ({ runningSeconds, cpuSeconds });
    expect([computer, await cluster.computer(computerId)].map(totals)).toEqual([told, told].map(totals));
    expect(told.runningSeconds).toBeGreaterThan(leastSeconds);
  });

  test('is listed by a kill for memory outside any turn, and by a conversation that shares it, in any case', async () => {
    const { agentId } = await cluster.conversationOf({ size: '1cpu-512mb', sharedEnvironment: true });
    const id = await cluster.casulo.turn({ agentId, conversationId: 'PLANO DE AÇÃO' }, (turn) => turn.computerId);
    const list = async (filter) => (await cluster.api.computers.listComputers(filter)).computers;
    expect(await list({ search: 'ação' })).toMatchObject([{ id, lastMemoryKill: undefined }]);
    expect(await list({ onlyMemoryKills: true })).toEqual([]);

    const before = new Date();
    await cluster.casulo.computer(id).exec(HOG);
    const killed = await list({ onlyMemoryKills: true });
    expect(killed).toMatchObject([
      { id, state: ComputerState.RUNNING, lastMemoryKill: { cause: Cause.OUT_OF_MEMORY } },
    ]);
    expect(ms(before, killed[0].lastMemoryKillTime)).toBeGreaterThanOrEqual(0);
    const { stdout } = await cluster.cli(['ls', '--out-of-memory', '--search', 'ação']);
    expect(stdout).toMatch(new RegExp(`^CONV.* OUT OF MEMORY\\n\\(shared\\) .* ${id} .* \\w+ ago\\n$`));
    expect((await cluster.cli(['ls', '--search', 'acao'])).stdout).toBe('No computer matches.\n');
  });

  test('whose container an operator removed keeps its files, and one whose disk was deleted is replaced', async () => {
    const conversation = cluster.conversation();
    const id = await cluster.casulo.turn(conversation, (turn) => turn.exec('>kept').then(() => turn.computerId));
    await (await cluster.container(id)).remove({ force: true });
    await cluster.casulo.turn(conversation, async (turn) => {
      expect([turn.start, turn.explanation.cause]).toEqual([Start.RESTARTED, Cause.CRASHED]);
      expect((await turn.exec('ls')).stdout).toBe('kept\n');
    });
    rmSync(join(cluster.nodeDataDir(), 'pool/disks', id), { recursive: true });
    await (await cluster.container(id)).remove({ force: true });
    await cluster.casulo.turn(conversation, (turn) => {
      expect([turn.start, turn.explanation.cause]).toEqual([Start.CLEAN, Cause.CRASHED]);
      expect(turn.explanation.message).toContain('files are gone');
    });
  });

  test('has the promised tools, and carries its labels', async () => {
    await cluster.casulo.turn(cluster.conversation(), async (turn) => {
      const script = `set -e; echo 'int main(){return 0;}' > a.c; cc a.c; ./a.out; git init -q repo; curl -V; pip -V; npm -v
        git -C repo commit -qm first --allow-empty; mkdir p; echo '{"name":"p","version":"1.0.0"}' > p/package.json; npm i -g --offline ./p
        node -e 0; python3 -m venv --without-pip env; sudo -n true; echo "$(whoami) $PWD"`;
      const { stdout, stderr, exitCode } = await turn.exec(script);
      expect([exitCode, stdout.trim().split('\n').at(-1)], stderr).toEqual([0, 'user /workspace']);
      expect((await (await cluster.container(turn.computerId)).inspect()).Config.Labels).toMatchObject({
        'casulo.computer': turn.computerId,
        'casulo.installation': cluster.installationId,
      });
    });
  });
});

describe('a conversation that returns after the history retention', () => {
  let cluster;
  useCluster({ historyRetention: '1s' }, (started) => (cluster = started));
  const arrive = (conversation) =>
    cluster.casulo.turn(conversation, ({ computerId, start, explanation }) => ({ computerId, start, explanation }));
  async function discardAndForget(computerId) {
    await cluster.api.computers.discardComputer({ computerId });
    await until('its row to go', () =>
      cluster.computer(computerId).then(
        () => false,
        ({ reason }) => reason === 'COMPUTER_NOT_FOUND',
      ),
    );
  }
  const TOLD = {
    start: Start.CLEAN,
    explanation: { cause: Cause.REQUESTED, message: expect.stringContaining('files') },
  };

  test('hears that its files are gone, and why, unless its agent was deleted', async () => {
    const conversation = await cluster.conversationOf({});
    await discardAndForget((await arrive(conversation)).computerId);
    expect(await arrive(conversation)).toMatchObject(TOLD);
    await cluster.api.agents.deleteAgent({ agentId: conversation.agentId });
    await cluster.api.agents.putAgent({ agent: { id: conversation.agentId } });
    expect(await arrive(conversation)).toMatchObject({ start: Start.CLEAN, explanation: undefined });
  });

  test('hears it on a shared computer that another has since replaced', async () => {
    const early = await cluster.conversationOf({ sharedEnvironment: true });
    await discardAndForget((await arrive(early)).computerId);
    expect(await arrive(cluster.conversation(early.agentId))).toMatchObject({ explanation: undefined });
    expect(await arrive(early)).toMatchObject(TOLD);
    expect(await arrive(early)).toMatchObject({ start: Start.CONTINUED, explanation: undefined });
  });
});
