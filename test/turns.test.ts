import { Cause, ComputerState, Start, TurnState, WaitReason } from 'casulo';
import { expect, test } from 'vitest';
import { freeze, Program } from './harness/programs.js';
import { ms, useCluster } from './harness/use-cluster.js';
import { collect, readUntil, refusal, until } from './harness/wait.js';

const SIGNAL_TIMEOUT_MS = 2000;
/** A driver whose turn never ends for its silence. */
const WORKING = 'while :; do echo working; sleep 0.1; done';
let cluster, casulo, api;
useCluster(
  {
    idleTimeout: '2s',
    renewalInterval: '200ms',
    signalTimeout: '2s',
    stopAfter: '4s',
    discardAfter: '6s',
    waitTimeout: '10s',
  },
  (started) => ({ casulo, api } = cluster = started),
);

/** A chat backend in a process of its own. */
function backend(conversation, body) {
  const script = `import { Casulo } from 'casulo';
    await new Casulo().turn(${JSON.stringify(conversation)}, async (turn) => {
      const tell = () => console.log(JSON.stringify({ id: turn.id, computerId: turn.computerId }), 'told');
      ${body}
    });`;
  return new Program(process.execPath, ['--input-type=module', '-e', script], {
    env: { CASULO_DATA_DIR: cluster.dataDir },
  });
}

const told = async (program) => JSON.parse((await program.says('told')).stdout.split(' ')[0]);

test('a turn that waits for approval hibernates, with its commands, and two racing resumes resume it once', async () => {
  const turn = await casulo.beginTurn(cluster.conversation());
  const changes = collect(casulo.watchTurn(turn.id));
  const command = await turn.spawn('read -r line; echo "got $line"', { stdin: true });
  const { version } = await turn.pause('approval');
  expect((await refusal(turn.exec('true'))).reason).toBe('TURN_WAITING');
  expect((await refusal(turn.writeFile('a', 'b'))).reason).toBe('TURN_WAITING');
  await cluster.event('computer.hibernated', turn.computerId);

  const resumes = [1, 2].map(() => casulo.resumeTurn(turn.id, { expectedVersion: version }));
  const results = await Promise.allSettled(resumes);
  expect(results.map(({ value, reason }) => value?.start ?? reason.reason).sort()).toEqual([
    Start.CONTINUED,
    'TURN_VERSION_MISMATCH',
  ]);
  expect((await refusal(casulo.resumeTurn(turn.id))).reason).toBe('TURN_NOT_WAITING');
  await command.write('yes\n');
  await readUntil(command, 'got yes');
  await (await Promise.any(resumes)).end();

  expect((await changes).map(({ state, version }) => [state, version])).toEqual([
    [TurnState.BUSY, 1],
    [TurnState.WAITING, 2],
    [TurnState.BUSY, 3],
    [TurnState.ENDED, 4],
  ]);
  await cluster.turnEnded(turn);
  expect(cluster.eventsOf(turn.computerId, 'turn.resumed')).toHaveLength(1);
});

test('a waiting turn survives a stop, driver or not, and keeps its files until the wait expires', async () => {
  const plain = await casulo.turn(cluster.conversation(), async (turn) => {
    await turn.writeFile('plan', 'delete everything');
    await turn.pause('credential');
    return turn;
  });
  const driven = await casulo.beginTurn(cluster.conversation());
  const driver = await driven.drive('casulo-turn pause approval');
  const forgotten = await casulo.beginTurn(cluster.conversation());
  await forgotten.pause('approval');

  await cluster.event('computer.stopped', plain.computerId);
  const resume = { turnId: plain.id, resumeId: 'click-1' };
  const answer = await api.turns.resumeTurn(resume);
  expect([answer.start, answer.explanation.cause]).toEqual([Start.RESTARTED, Cause.IDLE]);
  expect(await api.turns.resumeTurn(resume)).toMatchObject({ start: Start.RESTARTED, turn: { version: 3 } });
  expect(await plain.readFile('plan', 'utf8')).toBe('delete everything');
  await plain.end();

  expect((await driver.wait()).explanation.cause).toBe(Cause.IDLE);
  await casulo.resume(driven.id, {}, (turn) => expect(turn.start).toBe(Start.RESTARTED));

  expect((await forgotten.ended()).explanation.cause).toBe(Cause.EXPIRED);
  const discarded = await cluster.event('computer.discarded', forgotten.computerId);
  expect(ms(forgotten.info.beginTime, discarded.time)).toBeGreaterThanOrEqual(10_000);
});

test('a repeat of a pause or a resume changes nothing, however much has happened since', async () => {
  const turn = await casulo.beginTurn(cluster.conversation());
  const pause = (pauseId) => api.turns.pauseTurn({ turnId: turn.id, reason: WaitReason.APPROVAL, pauseId });
  const resume = (resumeId) => api.turns.resumeTurn({ turnId: turn.id, resumeId });
  const after = async (...calls) => {
    for (const call of calls) await call();
    const { state, version } = await cluster.turn(turn.id);
    return [state, version];
  };
  // The second finds it waiting already. A pause and a resume may share an id.
  const first = [() => pause('1'), () => pause('also'), () => resume('1')];
  expect(await after(...first, ...first)).toEqual([TurnState.BUSY, 3]);
  expect(
    await after(
      () => pause('2'),
      () => resume('2'),
      ...first,
    ),
  ).toEqual([TurnState.BUSY, 5]);
  expect(await after(() => pause('3'), ...first)).toEqual([TurnState.WAITING, 6]);
  await turn.end();
});

test('a command from outside a turn cannot keep it busy once its backend has gone', async () => {
  const turn = await casulo.beginTurn(cluster.conversation());
  const line = `while :; do CASULO_TURN_ID=${turn.id} casulo-turn signal && echo sent; sleep 0.1; done`;
  const loop = await casulo.computer(turn.computerId).spawn(line, { background: true });
  await readUntil(loop, 'sent');
  loop.detach();
  turn.detach();
  expect((await cluster.turnEnded(turn)).data.explanation.cause).toBe(Cause.NO_SIGNAL);
});

test('a new turn supersedes a waiting one, and kills its commands even if they are frozen', async () => {
  const conversation = cluster.conversation();
  const first = await casulo.beginTurn(conversation);
  const command = await first.spawn('sleep 600');
  await first.pause('approval');
  await api.computers.hibernateComputer({ computerId: first.computerId });
  await casulo.turn(conversation, async (turn) => expect((await turn.exec('pgrep -xc sleep')).stdout).toBe('0\n'));
  expect((await first.ended()).explanation.cause).toBe(Cause.SUPERSEDED);
  expect((await command.wait()).explanation.cause).toBe(Cause.SUPERSEDED);
  expect((await refusal(first.resume())).reason).toBe('TURN_ENDED');
});

test('a backend killed mid-turn frees the conversation within the signal timeout', async () => {
  const conversation = cluster.conversation();
  const program = backend(conversation, `const command = await turn.spawn('sleep 600'); tell(); await command.wait();`);
  const turn = await told(program);
  await program.stop('SIGKILL');
  const killedAt = new Date();

  const ended = await cluster.turnEnded(turn);
  expect(ended.data.explanation.cause).toBe(Cause.NO_SIGNAL);
  // The timers are checked every twentieth of the timeout.
  expect(ms(killedAt, ended.time)).toBeLessThan(SIGNAL_TIMEOUT_MS * 1.15);
  expect((await refusal(api.turns.signalTurn({ turnId: turn.id }))).reason).toBe('TURN_ENDED');
  const late = api.processes.exec({ computerId: turn.computerId, turnId: turn.id, command: 'true' });
  expect((await refusal(late)).reason).toBe('TURN_ENDED');
  await casulo.turn(conversation, async (next) => expect((await next.exec('pgrep -xc sleep')).stdout).toBe('0\n'));
});

test('a frozen backend is found out by keepalive, though its stream stays open', async () => {
  const program = backend(
    cluster.conversation(),
    `const command = await turn.spawn('sleep 600'); tell(); await command.wait();`,
  );
  try {
    const turn = await told(program);
    freeze(program.child);
    expect((await cluster.turnEnded(turn)).data.explanation.cause).toBe(Cause.NO_SIGNAL);
  } finally {
    await program.stop('SIGKILL');
  }
});

test('an open stream on a command is a signal, and reading or watching the turn is none', async () => {
  const { turn } = await api.turns.beginTurn(cluster.conversation());
  const changes = collect(api.turns.watchTurn({ turnId: turn.id }));
  const startedAt = new Date();
  const events = await collect(
    api.processes.exec({ computerId: turn.computerId, turnId: turn.id, command: 'sleep 5' }),
  );
  expect(events.at(-1).event.event.value.code).toBe(0);
  await until('the turn to end', async () => (await cluster.turn(turn.id)).state === TurnState.ENDED);
  // Its silence counts only from the end of the stream.
  expect(ms(startedAt, (await cluster.turnEnded(turn)).time)).toBeGreaterThanOrEqual(5000 + SIGNAL_TIMEOUT_MS);
  expect((await changes).at(-1).turn.explanation.cause).toBe(Cause.NO_SIGNAL);
});

test('a driver carries its turn on with no backend attached, through a pause, to its end', async () => {
  const script = `for i in $(seq 12); do echo working; sleep 0.3; done
    for i in $(seq 12); do casulo-turn signal; sleep 0.3; done
    casulo-turn pause credential > answer`;
  const program = backend(
    cluster.conversation(),
    `await turn.drive(${JSON.stringify(script)}); tell(); await turn.ended();`,
  );
  const turn = await told(program);
  await program.stop('SIGKILL');

  const paused = await cluster.event('turn.paused', turn.computerId);
  expect(paused.data.turn.waitReason).toBe(WaitReason.CREDENTIAL);
  expect(cluster.eventsOf(turn.computerId, 'computer.hibernated').filter(({ time }) => time < paused.time)).toEqual([]);
  await cluster.event('computer.hibernated', turn.computerId);
  const payload = Buffer.from('pa$$word\0\xff\n', 'latin1');
  await api.turns.resumeTurn({ turnId: turn.id, payload, expectedVersion: paused.data.turn.version });
  expect((await cluster.turnEnded(turn)).data.explanation.cause).toBe(Cause.COMPLETED);
  expect(await casulo.computer(turn.computerId).readFile('answer')).toEqual(payload);
});

test.each([
  ['exit 3', {}, Cause.FAILED, 'code 3'],
  ['kill -TERM $$', {}, Cause.SIGNALED, 'SIGTERM'],
  [WORKING, { timeoutMs: 300 }, Cause.TIMED_OUT, 'timeout'],
  ['sleep 600', {}, Cause.NO_SIGNAL, 'stopped responding'],
])('the driver %j with %j ends its turn with the true cause', async (line, options, cause, words) => {
  const turn = await casulo.beginTurn(cluster.conversation());
  await (await turn.drive(line, options)).wait();
  expect((await cluster.turn(turn.id)).explanation).toMatchObject({ cause, message: expect.stringContaining(words) });
});

test('a driver that nobody reads runs to its end, and a resume leaves the turn to it', async () => {
  const turn = await casulo.beginTurn(cluster.conversation());
  await turn.drive('casulo-turn pause approval; head -c 30M /dev/zero; exit 3');
  await cluster.event('turn.paused', turn.computerId);
  await casulo.resume(turn.id, {}, () => {});
  expect((await turn.ended()).explanation.message).toContain('code 3');
});

test('a turn has one driver, and casulo-turn says when it is misused', async () => {
  const turn = await casulo.beginTurn(cluster.conversation());
  expect(await turn.exec('casulo-turn pause')).toMatchObject({ exitCode: 2, stderr: expect.stringContaining('usage') });
  const outside = await casulo.computer(turn.computerId).exec('casulo-turn signal');
  expect(outside).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('no turn') });
  const late = await turn.spawn('read -r; casulo-turn pause approval', { background: true, stdin: true });
  await turn.drive(WORKING);
  expect((await refusal(turn.drive('true'))).reason).toBe('TURN_HAS_DRIVER');
  await turn.end();
  await late.closeInput();
  await readUntil(late, 'the turn has ended');
});

test('ending a turn kills its foreground commands, spares background ones, and happens once', async () => {
  const turn = await casulo.beginTurn(cluster.conversation());
  const foreground = await turn.spawn('setsid sleep 601 & sleep 602');
  await turn.spawn('sleep 603', { background: true });
  await turn.exec('nohup sleep 604 >/dev/null 2>&1 &');
  await until('all four to run', async () => (await turn.exec('pgrep -xc sleep')).stdout === '4\n');
  const ended = await turn.end(Cause.CANCELLED);
  expect(await foreground.wait()).toMatchObject({ exitCode: 137, explanation: { cause: Cause.CANCELLED } });
  const left = await casulo.computer(turn.computerId).exec('ps -C sleep -o args=');
  expect(left.stdout).toBe('sleep 603\nsleep 604\n');
  expect(await turn.end(Cause.FAILED)).toEqual(ended);
  await until(
    'it to hibernate',
    async () => (await cluster.computer(turn.computerId)).state === ComputerState.HIBERNATED,
  );
  expect(cluster.eventsOf(turn.computerId, 'turn.ended')).toHaveLength(1);
});

test('the client signals by itself, and ends the turn when its callback throws', async () => {
  let seen;
  const failure = new Error('the model is down');
  const thrown = await refusal(
    casulo.turn(cluster.conversation(), async (turn) => {
      seen = turn;
      // A turn that began later, and that nobody signals, shows that the timeout has passed.
      const { turn: silent } = await api.turns.beginTurn(cluster.conversation());
      await cluster.turnEnded(silent);
      throw failure;
    }),
  );
  expect(thrown).toBe(failure);
  expect((await cluster.turn(seen.id)).explanation.cause).toBe(Cause.FAILED);
});
