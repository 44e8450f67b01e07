import { createHash, randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cause, ComputerState, ProcessRole } from 'casulo';
import { beforeEach, expect, test } from 'vitest';
import { timeOutAfter, timersChecked } from './harness/timeouts.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { collect, readUntil, refusal, until } from './harness/wait.js';

let cluster, casulo, api, turn, conversation;
useCluster({}, async (started) => {
  ({ casulo, api } = cluster = started);
  conversation = await cluster.conversationOf({ size: '2cpu-2gb' });
});
beforeEach(async () => {
  turn = await casulo.beginTurn(conversation);
  return () => turn.end();
});

const guestPeakBytes = async () =>
  Number((await turn.exec(`awk '/VmHWM/ { print $2 * 1024 }' /proc/$(pgrep -x casulo-guest)/status`)).stdout);

const runs = async (line) => (await turn.exec(`pgrep -fx '${line}'`)).exitCode === 0;

test('256 MiB of binary output reach a slow reader byte for byte, in bounded memory', async () => {
  const { stdout } = await turn.exec('head -c 256M /dev/urandom | tee big | sha256sum');
  const before = [cluster.coordinator.peakBytes, cluster.nodes[0].peakBytes, await guestPeakBytes()];
  const command = await turn.spawn('cat big && touch finished');
  const hash = createHash('sha256');
  let bytes = 0;
  for await (const { data } of command.bytes()) {
    hash.update(data);
    // The reader is slow on purpose: far slower than the pipe, which would overrun any buffer within a second.
    if (Math.floor((bytes + data.length) / (4 * MIB)) > Math.floor(bytes / (4 * MIB))) await sleep(100);
    if (bytes < 200 * MIB && bytes + data.length >= 200 * MIB)
      expect((await turn.exec('ls finished')).exitCode).toBe(2);
    bytes += data.length;
  }
  expect([bytes, hash.digest('hex'), command.skippedBytes]).toEqual([256 * MIB, stdout.slice(0, 64), 0]);
  expect((await turn.exec('ls finished')).exitCode).toBe(0);
  const after = [cluster.coordinator.peakBytes, cluster.nodes[0].peakBytes, await guestPeakBytes()];
  expect(Math.min(...before, ...after)).toBeGreaterThan(0);
  for (const [index, peak] of after.entries()) expect(peak - before[index]).toBeLessThan(100 * MIB);
  await turn.exec('rm big');
});

test('the two streams stay apart, and a character split across chunks arrives whole', async () => {
  const line = String.raw`printf '\xf0\x9f'; printf 'a\xc3' >&2; until [ -e heard ]; do sleep 0.02; done
    printf '\x99\x82'; printf '\xa7' >&2; exit 7`;
  const result = await turn.exec(line, { onStderr: () => turn.writeFile('heard', '') });
  expect(result).toMatchObject({ stdout: '🙂', stderr: 'aç', exitCode: 7, truncated: false });
  expect(await turn.exec('echo a > /dev/stdout; echo b > /dev/stderr; cat /dev/stdin', { stdin: 'c' })).toMatchObject({
    stdout: 'a\nc',
    stderr: 'b\n',
  });
});

test('a command, its folder and its variables stay the text that they are', async () => {
  const text = `-n 'single' "double" $HOME \`id\` \\ \n ç🙂`;
  await turn.writeFile(`${text}/file`, '');
  const { stdout } = await turn.exec('printf "%s|%s" "$TEXT" "$PWD"', {
    env: { TEXT: text, PATH: '/nowhere' },
    cwd: text,
  });
  expect(stdout).toBe(`${text}|/workspace/${text}`);
  expect((await turn.exec('--version')).exitCode).toBe(127);
  expect((await turn.exec(`printf %s ${'x'.repeat(100_000)} | wc -c`)).stdout).toBe('100000\n');
});

test('a command ends when it exits, though a child keeps its output open and writes on', async () => {
  expect(await turn.exec('sleep 600 & echo hi')).toMatchObject({ stdout: 'hi\n', exitCode: 0 });
  await until('the child to run on', () => runs('sleep 600'));
  await turn.exec('(until [ -e go ]; do sleep 0.05; done; head -c 1M /dev/zero && touch wrote) &');
  await turn.exec('touch go; until [ -e wrote ]; do sleep 0.05; done; pkill sleep', { timeoutMs: 60_000 });
  expect((await turn.exec('ls wrote')).exitCode).toBe(0);
});

test('a timeout kills the whole tree', async () => {
  const line = `setsid sleep 601 & (nohup sleep 602 &) ; sudo sleep 603 & trap "" TERM
    until [ $(pgrep -fxc 'sleep 60[123]') -ge 3 ]; do sleep 0.01; done
    while :; do sleep 604 & echo grown; sleep 0.01; done`;
  const { exitCode, explanation } = await timeOutAfter('grown', turn, line, 700);
  expect([exitCode, explanation.cause]).toEqual([137, Cause.TIMED_OUT]);
  await until('the tree to die', async () => (await turn.exec('pgrep -xc sleep')).stdout === '0\n');
});

test('time spent hibernated does not count against a timeout', async () => {
  const command = await turn.spawn('read -r; echo alive', { stdin: true, timeoutMs: 5000, background: true });
  await turn.pause('approval');
  await api.computers.hibernateComputer({ computerId: turn.computerId });
  await casulo.turn(cluster.conversation(), (other) => other.exec('sleep 5.5'));
  expect((await cluster.computer(turn.computerId)).state).toBe(ComputerState.HIBERNATED);
  await turn.resume();
  await timersChecked(turn);
  await command.closeInput();
  expect((await command.wait()).explanation.cause).toBe(Cause.EXITED);
});

test('input arrives whole, and a repeated write is not written twice', async () => {
  const data = randomBytes(5 * MIB);
  expect((await turn.exec('sha256sum', { stdin: data })).stdout).toContain(
    createHash('sha256').update(data).digest('hex'),
  );
  expect((await turn.exec('head -c 1 | wc -c', { stdin: data })).stdout).toBe('1\n');
  expect((await turn.exec('cat')).stdout).toBe('');

  const command = await turn.spawn('cat', { stdin: true });
  const write = (text, offset, close) =>
    api.processes.writeInput({
      computerId: turn.computerId,
      processId: command.id,
      data: Buffer.from(text),
      offset,
      close,
    });
  await write('abc', 0);
  await write('abc', 0);
  expect((await refusal(write('z', 9))).reason).toBe('BAD_OFFSET');
  await write('bcde', 1, true);
  expect((await collect(command)).map(({ text }) => text).join('')).toBe('abcde');
  expect((await refusal(write('f', 5))).reason).toBe('INPUT_CLOSED');
});

test('racing repeats of one process id run it once', async () => {
  const repeats = Array.from({ length: 10 }, () => turn.exec('echo ran >> runs; cat runs', { processId: 'once' }));
  expect((await Promise.all(repeats)).map(({ stdout }) => stdout)).toEqual(Array(10).fill('ran\n'));
  expect((await turn.processes()).filter(({ id }) => id === 'once')).toMatchObject([
    {
      role: ProcessRole.FOREGROUND,
      turnId: turn.id,
      exit: { code: 0, explanation: { message: 'The command exited with code 0.' } },
    },
  ]);
});

test('a stalled second reader slows nothing, and is told what it missed', async () => {
  const command = await turn.spawn('read -r; head -c 64M /dev/zero', { stdin: true });
  const watcher = await turn.attach(command.id);
  await command.closeInput();
  const count = async (reader) => (await collect(reader.bytes())).reduce((sum, { data }) => sum + data.length, 0);
  expect([await count(command), command.skippedBytes]).toEqual([64 * MIB, 0]);
  const received = await count(watcher);
  expect(watcher.skippedBytes).toBeGreaterThan(0);
  expect(received + watcher.skippedBytes).toBe(64 * MIB);
  expect(await count(await turn.attach(command.id, { offset: 64 * MIB - 5 }))).toBe(5);
});

test('a command whose stream broke waits for a reattachment, then runs on', async () => {
  const first = await turn.spawn('head -c 48M /dev/zero');
  first.detach();
  const again = await turn.attach(first.id);
  expect([(await again.wait()).exitCode, again.skippedBytes]).toEqual([0, 0]);

  const abandoned = await turn.spawn('head -c 48M /dev/zero');
  abandoned.detach();
  await until('it to run on', async () => (await turn.processes()).find(({ id }) => id === abandoned.id).exit);
  const late = await turn.attach(abandoned.id);
  await late.wait();
  expect(late.skippedBytes).toBeGreaterThan(0);
});

test('a signal reaches the descendants, and only a death by it is REQUESTED', async () => {
  const polite = await turn.spawn('trap "exit 0" TERM; sleep 600 & echo up; wait');
  await readUntil(polite, 'up');
  await until('the child to start', () => runs('sleep 600'));
  await polite.kill('SIGTERM');
  expect(await polite.wait()).toMatchObject({ exitCode: 0, explanation: { cause: Cause.EXITED } });
  await until('the child to die', async () => (await turn.exec('pgrep -xc sleep')).stdout === '0\n');

  const stop = new AbortController();
  const stopped = await turn.exec('echo up; sleep 600', { signal: stop.signal, onStdout: () => stop.abort() });
  expect([stopped.exitCode, stopped.explanation.cause]).toEqual([137, Cause.REQUESTED]);
});

test('a command that kills all that it can harms neither the guest nor the next command', async () => {
  await turn.exec('sleep 605 &');
  await until('a victim to start', () => runs('sleep 605'));
  for (const line of [
    'kill -9 -1',
    'pkill node; sudo pkill node',
    'sudo pkill perl',
    'sudo pkill -9 -P $(pgrep -ox casulo-shells) -x casulo-shells',
  ]) {
    await turn.exec(line);
    expect((await turn.exec('echo fine')).stdout).toBe('fine\n');
  }
  await until('the victim to die', async () => !(await runs('sleep 605')));
});

test('hundreds of commands leave no descriptor or cgroup behind, and too many at once are refused', async () => {
  const leftovers =
    'sudo ls /proc/$(pgrep -x casulo-guest)/fdinfo | wc -l; find /sys/fs/cgroup/ -name "command-*" | wc -l';
  for (let round = 0; round < 10; round++) await Promise.all(Array.from({ length: 30 }, () => turn.exec('true')));
  const [descriptors, cgroups] = (await turn.exec(leftovers)).stdout.split('\n').map(Number);
  expect(descriptors).toBeGreaterThan(10);
  expect(descriptors).toBeLessThan(120);
  expect(cgroups).toBeGreaterThan(0);
  expect(cgroups).toBeLessThan(11);
  expect((await turn.processes()).length).toBe(256);

  const results = await Promise.allSettled(Array.from({ length: 260 }, () => turn.spawn('sleep 600')));
  expect(results.filter(({ reason }) => reason).map(({ reason }) => reason.reason)).toEqual(
    Array(4).fill('LIMIT_EXCEEDED'),
  );
});

const exec = (request, options) =>
  api.processes.exec({ computerId: turn.computerId, turnId: turn.id, ...request }, options);
const eventsIn = async (stream) => (await collect(stream)).map(({ event }) => event.event);
const printed = (events) => events.map(({ $case, value }) => ($case === 'stdout' ? Buffer.from(value) : '')).join('');

test('a command runs as the user that it names, and its pid is the one that it sees', async () => {
  const command = 'echo $$ $(id -un) $(id -Gn) $HOME $USER $PWD';
  for (const [request, expected] of [
    [{}, 'user user /home/user user /workspace'],
    [{ user: 'root' }, 'root root /root root /workspace'],
    [{ user: 'root', cwd: '~' }, 'root root /root root /root'],
  ]) {
    const events = await eventsIn(exec({ command, ...request }));
    expect(events[0].value).toMatchObject(request);
    expect(printed(events)).toBe(`${events[0].value.pid} ${expected}\n`);
  }
  expect((await refusal(exec({ command, user: 'nobody' }))).message).toContain('"user" or "root"');
});

test('a followed background command waits for its stream, runs on without it, and only_new leaves out its past', async () => {
  const request = { role: ProcessRole.BACKGROUND, follow: true };
  const whole = exec({ ...request, command: 'head -c 32M /dev/zero; touch followed' })[Symbol.asyncIterator]();
  await whole.next();
  const closing = new AbortController();
  const command = 'head -c 32M /dev/zero; touch let-go; read -r line; echo "$line"';
  const cut = exec({ ...request, command, stdin: true }, { signal: closing.signal })[Symbol.asyncIterator]();
  const ids = { computerId: turn.computerId, processId: (await cut.next()).value.event.event.value.id };
  closing.abort();
  await turn.exec('until [ -e let-go ]; do sleep 0.02; done');
  expect((await turn.exec('ls followed')).exitCode).toBe(2);
  expect(printed(await eventsIn({ [Symbol.asyncIterator]: () => whole })).length).toBe(32 * MIB);

  await turn.end();
  const events = [];
  for await (const { event } of api.processes.attach({ ...ids, onlyNew: true })) {
    if (events.push(event.event) === 1) await api.processes.writeInput({ ...ids, data: Buffer.from('new\n') });
  }
  expect([events.map(({ $case }) => $case), printed(events)]).toEqual([['started', 'stdout', 'exit'], 'new\n']);
});
