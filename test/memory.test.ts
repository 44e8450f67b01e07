import { Cause, ComputerState, Start, TurnState } from 'casulo';
import { describe, expect, test } from 'vitest';
import { oomEvents } from './harness/cluster.js';
import { timeOutAfter } from './harness/timeouts.js';
import { GIB, MIB, useCluster } from './harness/use-cluster.js';
import { readUntil, until } from './harness/wait.js';

let cluster, casulo, api;
useCluster({}, (started) => ({ casulo, api } = cluster = started));

const hold = (mib) =>
  `python3 -c "import time; held = b'x' * (${mib} << 20); print('holding', flush=True); time.sleep(600)"`;
const HOG = `python3 -c "b'x' * (700 << 20)"`;
const BUILD = `import time
parts = []
for step in range(58):
    parts.append(b"x" * (50 << 20))
    time.sleep(0.06)
print("built")
`;

const small = async (settings) => casulo.beginTurn(await cluster.conversationOf({ size: '1cpu-512mb', ...settings }));
const memoryEvents = (id) => cluster.eventsOf(id).filter(({ type }) => type.startsWith('memory.'));

describe('the build that dies on 2cpu-4gb', () => {
  async function prepare(locale) {
    const conversation = await cluster.conversationOf({ size: '2cpu-4gb', locale });
    const turn = await casulo.beginTurn(conversation);
    await turn.writeFile('build.py', BUILD);
    const holder = await turn.spawn(hold(1500), { background: true });
    await readUntil(holder, 'holding');
    return { conversation, turn, holder };
  }

  test('warns first, says why within a second, and passes after a resize', async () => {
    const { turn, holder } = await prepare('');
    const { computerId } = turn;
    const { exitCode, explanation } = await turn.exec('python3 build.py', { processId: 'build' });
    const heardAt = Date.now();
    expect([exitCode, explanation.cause]).toEqual([137, Cause.OUT_OF_MEMORY]);
    expect(explanation.message).toBe(
      'The command was stopped because the computer ran out of memory: it reached the 4 GB of size 2cpu-4gb. ' +
        "Your files are safe. Choose size 4cpu-6gb or larger in the agent's settings and try again.",
    );
    const { peakBytes, ...kill } = explanation.memoryKill;
    expect(kill).toEqual({ size: '2cpu-4gb', limitBytes: 4 * GIB, suggestedSize: '4cpu-6gb', processId: 'build' });
    expect(peakBytes / GIB).toBeCloseTo(4, 1);
    expect(await cluster.turn(turn.id)).toMatchObject({ state: TurnState.BUSY, lastMemoryKill: explanation });

    const exhausted = await cluster.event('memory.exhausted', computerId);
    expect(exhausted.data).toMatchObject({ explanation, turn: { id: turn.id } });
    const killedAt = (await oomEvents(computerId))[0].timeNano / 1e6;
    expect(Math.max(heardAt, exhausted.heardAt) - killedAt).toBeLessThan(1000);
    const [first, second] = memoryEvents(computerId);
    expect(memoryEvents(computerId).map(({ data }) => data.thresholdPercent)).toEqual([80, 95, 0]);
    // The first is a real sample, taken before the kill. The last 5% can pass between two samples.
    expect(first.data.usage.memoryBytes).toBeLessThan(second.data.usage.memoryBytes);
    expect(first.time.getTime()).toBeLessThan(killedAt);

    await api.computers.resizeComputer({ computerId, size: kill.suggestedSize });
    expect(await turn.exec('python3 build.py')).toMatchObject({ exitCode: 0, stdout: 'built\n' });
    expect((await turn.processes()).find(({ id }) => id === holder.id).exit).toBeUndefined();
    await api.computers.discardComputer({ computerId });
  });

  test('ends the turn when it is the driver, in Brazilian Portuguese too', async () => {
    const { turn } = await prepare('pt-BR');
    await (await turn.drive('python3 build.py')).wait();
    const { state, explanation } = await cluster.turn(turn.id);
    expect([state, explanation.cause, explanation.memoryKill.suggestedSize]).toEqual([
      TurnState.ENDED,
      Cause.OUT_OF_MEMORY,
      '4cpu-6gb',
    ]);
    expect(explanation.message).toBe(
      'O turno foi encerrado porque o computador ficou sem memória: atingiu o limite de 4 GB do tamanho 2cpu-4gb. ' +
        'Seus arquivos estão a salvo. Escolha o tamanho 4cpu-6gb ou maior nas configurações do agente e tente de novo.',
    );
    expect((await cluster.turnEnded(turn)).data.explanation).toEqual(explanation);
    await api.computers.discardComputer({ computerId: turn.computerId });
  });
});

test('a kill is blamed on the command that suffered it, whatever its exit code, and on no bystander', async () => {
  const turn = await small();
  const bystander = await turn.spawn('read -r; exit 1', { stdin: true });
  const gist = ({ exitCode, explanation }) => [exitCode, explanation.cause, explanation.memoryKill?.suggestedSize];
  const verdict = async (line, options) => gist(await turn.exec(line, options));
  expect(await verdict(HOG)).toEqual([137, Cause.OUT_OF_MEMORY, '1cpu-1gb']);
  expect(await verdict(`${HOG} || exit 2`)).toEqual([2, Cause.OUT_OF_MEMORY, '1cpu-1gb']);
  expect(await verdict(`sudo setsid -w ${HOG} || exit 1`)).toEqual([1, Cause.OUT_OF_MEMORY, '1cpu-1gb']);
  expect(await verdict(`${HOG} | cat`)).toEqual([0, Cause.EXITED, '1cpu-1gb']);

  expect(await verdict('kill -9 $$')).toEqual([137, Cause.SIGNALED, undefined]);
  expect(await verdict('exit 137')).toEqual([137, Cause.EXITED, undefined]);
  expect(await verdict('sleep 600', { timeoutMs: 200 })).toEqual([137, Cause.TIMED_OUT, undefined]);
  const timedOut = await timeOutAfter('survived', turn, `${HOG}; echo survived; sleep 600`, 4000);
  expect(gist(timedOut)).toEqual([137, Cause.TIMED_OUT, '1cpu-1gb']);
  // It lives on for a second after the kill was noticed.
  const survivor = await turn.spawn(`${HOG}; read -r; sleep 1; kill -9 $$`, { stdin: true });
  const itsOwn = ({ data }) => data.explanation.memoryKill.processId === survivor.id;
  await cluster.event('memory.exhausted', turn.computerId, itsOwn);
  await survivor.closeInput();
  expect(gist(await survivor.wait())).toEqual([137, Cause.SIGNALED, '1cpu-1gb']);
  await bystander.closeInput();
  expect((await bystander.wait()).explanation).toMatchObject({ cause: Cause.EXITED, memoryKill: undefined });

  await turn.end();
  await cluster.turnEnded(turn);
  const climb = ['memory.warning', 'memory.warning', 'memory.exhausted'];
  expect(
    memoryEvents(turn.computerId)
      .slice(0, 3)
      .map(({ type }) => type),
  ).toEqual(climb);
  expect(cluster.eventsOf(turn.computerId, 'memory.exhausted')).toHaveLength(6);
});

test('a background process that is killed shows on the turn, and the command that crowded it out does not fail', async () => {
  const turn = await small();
  const server = await turn.spawn(hold(320), { background: true });
  await readUntil(server, 'holding');
  const { exitCode, explanation } = await turn.exec(`python3 -c "b'x' * (250 << 20)"`);
  expect([exitCode, explanation.memoryKill]).toEqual([0, undefined]);
  expect((await server.wait()).explanation.cause).toBe(Cause.OUT_OF_MEMORY);
  expect((await cluster.turn(turn.id)).lastMemoryKill.memoryKill.processId).toBe(server.id);
});

test('a kill of what a finished command left running is reported, and does not rewrite its exit', async () => {
  const turn = await small();
  await turn.exec(`(until [ -e go ]; do sleep 0.05; done; ${HOG}) >/dev/null 2>&1 &`, { processId: 'starter' });
  await turn.writeFile('go', '');
  const { data } = await cluster.event('memory.exhausted', turn.computerId);
  expect(data.explanation.memoryKill.processId).toBe('starter');
  expect((await (await turn.attach('starter')).wait()).explanation).toMatchObject({
    cause: Cause.EXITED,
    memoryKill: undefined,
  });
});

test('reading files larger than the memory limit raises no warning', async () => {
  const turn = await small();
  const read = await turn.exec('head -c 700M /dev/zero > big; for i in 1 2 3; do cat big; done | wc -c');
  expect(read).toMatchObject({ exitCode: 0, stdout: `${3 * 700 * MIB}\n` });
  await api.computers.discardComputer({ computerId: turn.computerId });
  await cluster.event('computer.discarded', turn.computerId);
  expect(memoryEvents(turn.computerId)).toEqual([]);
});

test('memory that stays high warns once, and again after a new climb', async () => {
  const turn = await small();
  const usage = api.computers.watchUsage({ computerId: turn.computerId })[Symbol.asyncIterator]();
  const sampled = (fits) => until('a sample', async () => fits((await usage.next()).value.usage.memoryBytes / MIB));
  for (const climbs of [1, 2]) {
    const holder = await turn.spawn(hold(420));
    for (let samples = 0; samples < 3; samples++) await sampled((mib) => mib > 420);
    await until('the warning', () => memoryEvents(turn.computerId).length >= climbs);
    expect(memoryEvents(turn.computerId).map(({ data }) => data.thresholdPercent)).toEqual(Array(climbs).fill(80));
    await holder.kill();
    expect((await holder.wait()).explanation.cause).toBe(Cause.REQUESTED);
    await sampled((mib) => mib < 100);
  }
  await usage.return();
});

test.each([
  ['docker kill', async (turn) => (await cluster.container(turn.computerId)).kill()],
  ['a kill of the guest', (turn) => turn.spawn('sudo pkill -9 -x casulo-guest')],
])('%s, even just after a real memory kill, ends the command and the turn as CRASHED', async (_, crash) => {
  const turn = await small();
  const running = await turn.spawn('echo kept > note; echo up; sleep 600');
  await readUntil(running, 'up');
  expect((await turn.exec(HOG)).explanation.cause).toBe(Cause.OUT_OF_MEMORY);
  await crash(turn);
  expect((await running.wait()).explanation).toMatchObject({ cause: Cause.CRASHED, memoryKill: undefined });
  expect((await cluster.turn(turn.id)).explanation).toMatchObject({ cause: Cause.CRASHED, memoryKill: undefined });
  expect((await cluster.computer(turn.computerId)).state).toBe(ComputerState.STOPPED);
  await casulo.turn({ agentId: turn.info.agentId, conversationId: turn.info.conversationId }, async (next) => {
    expect([next.start, next.explanation.cause]).toEqual([Start.RESTARTED, Cause.CRASHED]);
    expect(await next.readFile('note', 'utf8')).toBe('kept\n');
  });
});

test.each([
  ['the guest', '$(pgrep -x casulo-guest)'],
  ['its first process', '1'],
])('when the kernel kills %s for memory, the whole computer dies with that explanation', async (_, pid) => {
  const turn = await small();
  // Many small processes, with the kernel told to prefer the victim.
  const line = `echo 1000 | sudo tee /proc/${pid}/oom_score_adj; echo 0 > /proc/self/oom_score_adj
    for i in $(seq 12); do ${hold(60)} & done; wait`;
  const { explanation } = await turn.exec(line);
  expect([explanation.cause, explanation.memoryKill.suggestedSize]).toEqual([Cause.OUT_OF_MEMORY, '1cpu-1gb']);
  expect((await cluster.turnEnded(turn)).data.explanation.cause).toBe(Cause.OUT_OF_MEMORY);
  expect((await cluster.event('computer.stopped', turn.computerId)).data.explanation.cause).toBe(Cause.OUT_OF_MEMORY);
  expect(cluster.eventsOf(turn.computerId, 'memory.exhausted').length).toBeGreaterThan(0);
});

describe('a runtime with a heap', () => {
  const FILL = `-e 'for (const a = [];;) a.push(new Array(131072).fill(.5))'`;
  const keep = (mib) => `node -e 'const a = []; while (a.length < ${mib}) a.push(new Array(131072).fill(.5))'`;
  const verdictIn = (turn) => async (line) => {
    const { explanation } = await turn.exec(line);
    return [explanation.cause, explanation.memoryKill?.suggestedSize];
  };

  test('dies on the default size as out of memory, and the advice is a larger size', async () => {
    const conversation = await cluster.conversationOf({});
    await casulo.turn(conversation, (earlier) => earlier.exec('true'));
    const turn = await casulo.beginTurn(conversation);
    expect(await verdictIn(turn)(`node ${FILL}`)).toEqual([Cause.OUT_OF_MEMORY, '2cpu-4gb']);
    const advice = { advisedSize: '2cpu-4gb', killedTurns: 1 };
    expect(await api.agents.adviseSize({ agentId: conversation.agentId })).toMatchObject(advice);
    await turn.end();
    expect(await api.agents.adviseSize({ agentId: conversation.agentId })).toMatchObject(advice);
  });

  test('can use the whole size, growth included, beside the options of its agent and its profile', async () => {
    const turn = await small({ env: { NODE_OPTIONS: '--title=mine' } });
    expect((await turn.exec(keep(380))).exitCode).toBe(0);
    expect((await turn.exec('node -p process.title')).stdout).toBe('mine\n');
    const garbage = `node -e 'const a = []; for (let i = 0; i < 700; i++) a[i % 120] = new Array(131072).fill(.5)'`;
    expect((await turn.exec(garbage)).exitCode).toBe(0);

    const growing = await small({ maxSize: '1cpu-1gb' });
    await growing.exec('echo export NODE_OPTIONS=--title=profile >>~/.profile');
    expect(await growing.exec(`${keep(700)} && node -p process.title`)).toMatchObject({ stdout: 'profile\n' });
    const without = await growing.exec('echo "[$JAVA_TOOL_OPTIONS]"', { env: { JAVA_TOOL_OPTIONS: '' } });
    expect(without.stdout).toBe('[]\n');
  });

  test('collects its garbage in time in a terminal and under a driver too', async () => {
    const turn = await small();
    const garbage = `node -e 'const a = []; for (let i = 0; i < 900; i++) a[i % 150] = new Array(131072).fill(.5)'`;
    expect((await (await turn.spawn(garbage, { terminal: { columns: 80, rows: 24 } })).wait()).exitCode).toBe(0);
    expect((await (await turn.drive(garbage)).wait()).exitCode).toBe(0);
  });

  test('that outgrows the size at which it started is told of a size that it has', async () => {
    const turn = await small();
    const old = await turn.spawn(`read -r; node ${FILL} || exit 1`, { stdin: true });
    await api.computers.resizeComputer({ computerId: turn.computerId, size: '1cpu-2gb' });
    await old.write('\n');
    expect((await old.wait()).explanation).toMatchObject({
      cause: Cause.OUT_OF_MEMORY,
      memoryKill: { size: '1cpu-512mb', suggestedSize: '1cpu-2gb' },
    });
  });

  test('is out of memory under a wrapper, in a worker, and without the options that it was given', async () => {
    const turn = await small();
    await turn.writeFile('build.sh', `node ${FILL}`);
    await turn.writeFile('package.json', JSON.stringify({ scripts: { build: 'sh build.sh' } }));
    await turn.writeFile('Makefile', 'all:\n\tsh build.sh\n');
    await turn.writeFile('fill.js', 'for (const a = [];;) a.push(new Array(131072).fill(.5))');
    for (const line of [
      'npm run build',
      'make >/dev/null 2>&1',
      `node -e 'new worker_threads.Worker("./fill.js")'`,
      'NODE_OPTIONS=--no-warnings sh build.sh || exit 1',
    ]) {
      expect(await verdictIn(turn)(line), line).toEqual([Cause.OUT_OF_MEMORY, '1cpu-1gb']);
    }
  });

  test('has a limit of its own named as that', async () => {
    const turn = await small();
    const { explanation } = await turn.exec(`node --max-old-space-size=64 ${FILL}`);
    expect(explanation).toMatchObject({ memoryKill: undefined, programLimit: { bytes: 64 * MIB } });
    expect(explanation.message).toBe(
      'The command was stopped because a program reached its own memory limit of 64 MB, which --max-old-space-size ' +
        'sets. A larger size alone would not help. Raise that limit and try again.',
    );
    const slowly = `-e 'const a = []; setInterval(() => a.push(new Array(131072).fill(.5)), 4)'`;
    await turn.writeFile('hidden.sh', `NODE_OPTIONS=--max-old-space-size=200 node ${slowly} || exit 1`);
    for (const [line, setting, mib] of [
      ['sh hidden.sh', '--max-old-space-size', 200],
      [`node --max-old-space-size=100 ${FILL} 2>/dev/null`, '--max-old-space-size', 100],
      [`ulimit -v 204800; python3 -c "b'x' * (300 << 20)"`, 'ulimit -v', 200],
    ]) {
      expect((await turn.exec(line)).explanation, line).toMatchObject({
        cause: Cause.PROGRAM_MEMORY_LIMIT,
        programLimit: { setting, bytes: mib * MIB },
      });
    }

    const limited = await small({ locale: 'pt-BR', env: { NODE_OPTIONS: '--max-old-space-size=48' } });
    await (await limited.drive(`node ${FILL}`)).wait();
    expect((await limited.ended()).explanation.message).toBe(
      'O turno foi encerrado porque um programa atingiu seu próprio limite de memória, de 48 MB, definido por ' +
        '--max-old-space-size. Só um tamanho maior não ajudaria. Aumente esse limite e tente de novo.',
    );
  });

  test('that dies in silence is judged alike whenever a sample falls, as when its memory is being freed', async () => {
    const die = async (turn) => {
      const causes = [];
      while (causes.length < 15)
        causes.push((await turn.exec(`node --max-old-space-size=100 ${FILL} 2>/dev/null`)).explanation.cause);
      return causes;
    };
    const causes = await Promise.all([small(), small(), small()].map((beginning) => beginning.then(die)));
    expect(new Set(causes.flat())).toEqual(new Set([Cause.PROGRAM_MEMORY_LIMIT]));
  });

  test('is not judged by printed words', async () => {
    const turn = await small();
    await turn.exec(`node --max-old-space-size=200 ${FILL} 2>crash.log`);
    expect(await turn.readFile('crash.log', 'utf8')).toContain('heap out of memory');
    const words = 'echo "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory" >&2';
    for (const [line, cause] of [
      [`${words}; kill -ABRT $$`, Cause.SIGNALED],
      [`python3 -c "b'x' * (300 << 20)"; ${words}; kill -ABRT $$`, Cause.SIGNALED],
      ['node --max-old-space-size=64 -e "process.abort()"', Cause.SIGNALED],
      ['head -c 300M /dev/zero >big; rm big; cat crash.log; exit 134', Cause.EXITED],
      ['python3 -c "raise MemoryError"', Cause.EXITED],
    ]) {
      expect(await verdictIn(turn)(line), line).toEqual([cause, undefined]);
    }
  });
});

test("a turn's peak has a spike that no sample saw, and no file cache", async () => {
  const conversation = await cluster.conversationOf({ size: '2cpu-4gb' });
  const peakOf = async (line) => {
    const turn = await casulo.beginTurn(conversation);
    expect((await turn.exec(line)).exitCode).toBe(0);
    return (await turn.end()).peakMemoryBytes / MIB;
  };
  const spike = (mib) => `dd if=/dev/zero of=/dev/null bs=${mib}M count=1`;
  for (const mib of [200, 150, 100]) {
    const peak = await peakOf(spike(mib));
    expect([peak > mib, peak < mib + 70], `${peak} for ${mib}`).toEqual([true, true]);
  }
  expect(await peakOf('head -c 200M /dev/zero >kept; head -c 200M /dev/zero >gone; rm gone')).toBeLessThan(80);
  expect(await peakOf(`cat kept >/dev/null; ${spike(100)}`)).toBeLessThan(170);
  const last = await casulo.beginTurn(conversation);
  expect((await last.stat('kept')).sizeBytes).toBe(200 * MIB);
  await api.computers.discardComputer({ computerId: last.computerId });
});

test('within its turn a process_id never runs twice, however many commands end and though the node agent restarts', async () => {
  const turn = await small();
  const once = () => turn.exec('echo ran >>runs; exit 7', { processId: 'once' });
  await once();
  expect((await turn.processes()).map(({ id }) => id)).toContain('once');
  const others = async (workspace) => {
    for (let round = 0; round < 33; round++) await Promise.all(Array.from({ length: 8 }, () => workspace.exec(':')));
  };
  await others(turn);
  await until('it to leave the list', async () => (await turn.processes()).every(({ id }) => id !== 'once'));
  await cluster.nodes[0].stop('SIGKILL');
  await cluster.startNode(0);
  expect((await once()).exitCode).toBe(7);
  expect((await (await turn.attach('once')).wait()).exitCode).toBe(7);
  expect(await turn.readFile('runs', 'utf8')).toBe('ran\n');

  await turn.end();
  await casulo.turn({ agentId: turn.info.agentId, conversationId: turn.info.conversationId }, async (next) => {
    expect((await next.exec('echo again', { processId: 'once' })).stdout).toBe('again\n');
  });
});
