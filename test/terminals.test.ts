import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { Cause } from 'casulo';
import { afterAll, expect, test } from 'vitest';
import { CASULO, startCasulo } from './harness/programs.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { collect, readUntil, refusal, until } from './harness/wait.js';

let cluster, computer;
useCluster({}, async (started) => {
  cluster = started;
  computer = cluster.casulo.computer(await cluster.casulo.turn('hello', (turn) => turn.computerId));
});

const terminal = { columns: 80, rows: 24 };
const textOf = async (command) => (await collect(command)).map(({ text }) => text).join('');

test('a terminal is a real one: size, resize, Ctrl-C, and the exit code', async () => {
  const shell = await computer.spawn('bash', { terminal });
  await shell.write('tty; stty size; echo $TERM >&2; echo do$?ne\r');
  expect(await readUntil(shell, 'do0ne')).toMatch(/\/dev\/pts\/\d+\r\n24 80\r\nxterm-256color\r\n/);
  await shell.resize({ columns: 132, rows: 43 });
  await shell.write(
    'until [ $(tput cols) = 132 ]; do :; done; stty size; python3 -c "print(6 * 7, flush=True); import time; time.sleep(600)"\r',
  );
  await readUntil(shell, '43 132\r\n42');
  await shell.write('\x03');
  await readUntil(shell, 'KeyboardInterrupt');
  await shell.write('exit 5\r');
  expect(await shell.wait()).toMatchObject({ exitCode: 5, explanation: { cause: Cause.EXITED } });
  expect((await refusal((await computer.spawn('true')).resize(terminal))).reason).toBe('NOT_A_TERMINAL');
});

test.each([
  ['kill -9 $$', 137, Cause.SIGNALED],
  ['nohup sleep 600 >/dev/null 2>&1 & setsid sleep 600 & exit 0', 0, Cause.EXITED],
  ['setsid yes & exit 0', 0, Cause.EXITED],
  [`python3 -c "b'x' * (3 << 30)"`, 137, Cause.OUT_OF_MEMORY],
  [`python3 -c "b'x' * (3 << 30)"; sleep 1; kill -9 $$`, 137, Cause.SIGNALED],
])('in a terminal, %j ends with its true cause', async (line, exitCode, cause) => {
  expect(await (await computer.spawn(line, { terminal })).wait()).toMatchObject({ exitCode, explanation: { cause } });
});

test('a stalled reader holds up no other, even if it started the terminal', async () => {
  const stalled = await computer.spawn(`read -r; head -c 40M /dev/zero | tr '\\0' x`, { terminal });
  const reader = await computer.attach(stalled.id);
  await reader.write('\r');
  expect([(await textOf(reader)).length, reader.skippedBytes]).toEqual([40 * MIB + 2, 0]);
  expect((await textOf(stalled)).length + stalled.skippedBytes).toBe(40 * MIB + 2);
});

test('a terminal keeps its scrollback through a restart of the node agent', async () => {
  const shell = await computer.spawn('bash', { terminal });
  await shell.write('secret=$((6 * 7)); echo before-$secret\r');
  await readUntil(shell, 'before-42');
  await cluster.nodes[0].stop('SIGKILL');
  await cluster.startNode();
  const again = await computer.attach(shell.id);
  await again.write('echo after-$secret; exit\r');
  expect(await textOf(again)).toMatch(/before-42.*after-42/s);
});

test('ps, logs and kill show and end a background process', async () => {
  await cluster.cli(['exec', 'server', '--background', '--', 'echo listening; echo oops >&2; sleep 600']);
  const [, id] = /\n(\S+) +background +running +echo listening/.exec((await cluster.cli(['ps', 'server'])).stdout);
  expect(await cluster.cli(['logs', 'server'])).toMatchObject({ code: 0, stdout: 'listening\n', stderr: 'oops\n' });
  const follower = await startCasulo(['logs', 'server', id, '-f', '--data-dir', cluster.dataDir]).says('listening');
  await cluster.cli(['kill', 'server', id]);
  expect([await follower.closed, follower.stderr]).toEqual([0, expect.stringContaining('on request')]);
  expect((await cluster.cli(['ps', 'server', '--all'])).stdout).toMatch(/background +ended \(requested\)/);
});

// tmux stands in for the person's terminal.
const tmux = (...args) =>
  execFileSync('tmux', ['-u', '-S', join(cluster.folder, 'tmux'), ...args], { encoding: 'utf8' });
const keys = (...typed) => tmux('send-keys', ...typed);
const screen = () => tmux('capture-pane', '-p', '-J').replace(/ +$/gm, '');
const shows = (pattern) =>
  until('the terminal', () => pattern.exec(screen())).catch(() => expect(screen()).toMatch(pattern));
let tmuxStarted = false;
afterAll(() => tmuxStarted && tmux('kill-server'));

test('vim and a Python prompt work in casulo shell, which can be left and returned to', async () => {
  tmux(
    'new-session',
    '-d',
    '-x',
    '100',
    '-y',
    '30',
    '-e',
    `CASULO_DATA_DIR=${cluster.dataDir}`,
    'PS1=local% bash --norc',
  );
  tmuxStarted = true;
  keys(`casulo() { ${process.execPath} ${CASULO} "$@"; }; casulo shell hello`, 'Enter');
  await shows(/user@casulo:\/workspace\$/);

  keys('vim poem.txt', 'Enter');
  await shows(/"poem.txt" \[New\]/);
  keys('i', 'coração', 'Enter', 'second', 'Escape');
  await shows(/^coração *\nsecond *\n~/);
  keys(':wq', 'Enter');
  await until('the file', async () => (await computer.exec('cat poem.txt')).stdout === 'coração\nsecond\n');

  await shows(/vim poem.txt\n.*\$\s*$/);
  tmux('resize-window', '-x', '90', '-y', '25');
  keys('until [ $(tput cols) = 90 ]; do :; done; stty size; python3', 'Enter');
  await shows(/25 90.*>>>/s);
  keys('answer = 6 * 7', 'Enter', 'while True: pass', 'Enter', 'Enter');
  await shows(/while True: pass *\n\.\.\./);
  keys('C-c');
  await shows(/KeyboardInterrupt/);

  keys('Enter', '~.');
  const [, back] = await shows(/To return: (casulo shell.*\S)/);
  keys(`clear; ${back}; echo "code $?"`, 'Enter');
  await shows(/KeyboardInterrupt[^%]*>>>\s*$/);
  keys('print(answer + 1)', 'Enter');
  await shows(/\n43/);
  keys('exit()', 'Enter');
  await shows(/\$\s*$/);
  keys('exit 3', 'Enter');
  await shows(/code 3/);
});
