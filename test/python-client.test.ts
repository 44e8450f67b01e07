// Python, file links and E2B's variables, as the client and the command offer them.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Casulo, Cause, SandboxEnd } from 'casulo';
import { expect, onTestFinished, test } from 'vitest';
import { faultyLink } from './harness/faulty-link.js';
import { useCluster } from './harness/use-cluster.js';
import { refusal } from './harness/wait.js';

const PNG = '\x89PNG';
let cluster, casulo, computer;
useCluster({}, async (started) => {
  ({ casulo } = cluster = started);
  computer = casulo.computer(await casulo.turn('py', (turn) => turn.computerId));
});

test("the client page's example of Python runs", async () => {
  const section = readFileSync('docs/client.md', 'utf8').split('## Python\n')[1];
  const [, block] = /```js\n(.*?)```/s.exec(section);
  await computer.writeFile('sales.csv', 'month,sold\nJan,3\nFeb,5\n');
  const printed = [];
  const AsyncFunction = (async () => {}).constructor;
  await casulo.turn('py', (turn) =>
    new AsyncFunction('turn', 'console', block)(turn, { log: (each) => printed.push(each) }),
  );
  const [table, chart, name] = printed;
  expect([table, chart.toString('latin1', 0, 4), name]).toEqual([
    {
      columns: ['month', 'sold'],
      rows: [
        ['Jan', 3],
        ['Feb', 5],
      ],
      indexColumns: 0,
      rowCount: 2,
    },
    PNG,
    'KeyError',
  ]);
});

test('a signal interrupts the code, and the variables stay until the kernel is restarted or lost', async () => {
  const stop = new AbortController();
  const code = 'import time\nkept = 7\nprint("waiting", flush=True)\ntime.sleep(600)';
  const run = await computer.runCode(code, {
    signal: stop.signal,
    onStdout: (text) => text.endsWith('\n') && stop.abort(),
  });
  expect([run.stdout, run.explanation.cause]).toEqual(['waiting\n', Cause.REQUESTED]);
  expect((await computer.runCode('kept')).value.text).toBe('7');
  expect(await computer.runCode('import os; os._exit(1)')).toMatchObject({ kernelLost: true });
  expect((await computer.runCode('kept')).error.name).toBe('NameError');
});

test('code is not sent again when the connection breaks under it', async () => {
  const link = await faultyLink(cluster.address);
  const client = new Casulo({ address: new URL(link.url).host, token: cluster.token });
  onTestFinished(() => (client.close(), link.close()));
  await computer.runCode('import time; runs = 0');
  const code = 'runs += 1\nprint(runs, flush=True)\ntime.sleep(600)';
  const error = await refusal(
    client.computer(computer.computerId).runCode(code, { onStdout: () => (link.cut(), link.mend()) }),
  );
  expect([error.retryable, error.message]).toEqual([false, expect.stringContaining('may have run')]);
  expect((await computer.runCode('runs')).value.text).toBe('1');
});

test('casulo python passes on output, values, tracebacks and charts', async () => {
  expect(await cluster.cli(['python', 'py', 'x = 6; print("olá"); x * 7'])).toMatchObject({
    code: 0,
    stdout: 'olá\n42\n',
  });
  expect(await cluster.cli(['python', 'py'], { input: 'x / 0' })).toMatchObject({
    code: 1,
    stdout: '',
    stderr: expect.stringMatching(/ZeroDivisionError: division by zero\n$/),
  });

  await computer.writeFile('chart.png', readFileSync('docs/viewer.png'));
  writeFileSync(join(cluster.folder, 'chart-1.png'), 'mine');
  await cluster.cli(['python', 'py', '--charts', cluster.folder, 'import IPython; IPython.display.Image("chart.png")']);
  const saved = (name) => readFileSync(join(cluster.folder, name));
  expect([saved('chart-1.png').toString(), saved('chart-2.png').equals(readFileSync('docs/viewer.png'))]).toEqual([
    'mine',
    true,
  ]);

  await cluster.cli(['kernel', 'stop', 'py']);
  expect(await computer.kernel.list()).toEqual([]);
});

test('casulo files link gives links that write and read a file, and exec runs as root', async () => {
  const link = async (...more) => (await cluster.cli(['files', 'link', 'py', 'sent.txt', ...more])).stdout.trim();
  expect((await fetch(await link('--upload'), { method: 'PUT', body: 'olá' })).ok).toBe(true);
  expect(await (await fetch(await link())).text()).toBe('olá');
  expect((await cluster.cli(['exec', '--user', 'root', 'py', '--', 'whoami'])).stdout).toBe('root\n');
});

test('the client passes on who a command or a file belongs to, and what else is known of them', async () => {
  await computer.writeFile('top/inner/note', '', { user: 'root', attributes: { 'user.author': 'Ana' } });
  const deepest = (await computer.list('top', { depth: 2, details: true })).at(-1);
  expect(deepest).toMatchObject({ name: 'note', details: { owner: 'root', attributes: { 'user.author': 'Ana' } } });
  const command = await computer.spawn('echo $$');
  let printed = '';
  for await (const { text } of command) printed += text;
  expect(Number(printed)).toBe(command.pid);
});

test("casulo e2b env makes a caller's key in the tenant, or passes on a caller's own", async () => {
  await casulo.putTenant('acme');
  const { stdout } = await cluster.cli(['e2b', 'env', '--tenant', 'acme', '--expires', '1h']);
  const [, url, token] = /^export E2B_API_URL=(\S+)\nexport E2B_SANDBOX_URL=\S+\nexport E2B_API_KEY=e2b_(\S+)\n$/.exec(
    stdout,
  );
  const acme = new Casulo({ address: cluster.address, token });
  onTestFinished(() => acme.close());
  expect((await acme.caller()).token).toMatchObject({ name: 'e2b', tenant: 'acme', expireTime: expect.any(Date) });

  const asCaller = (...words) => cluster.cli(words, { env: { CASULO_TOKEN: token } });
  expect(JSON.parse((await asCaller('e2b', 'env', '--json')).stdout)).toMatchObject({
    E2B_API_URL: url,
    E2B_API_KEY: `e2b_${token}`,
  });
  expect(await asCaller('e2b', 'env', '--expires', '1h')).toMatchObject({ code: 2, stdout: '' });

  await acme.api.sandboxes.createSandbox({ template: 'base', atTimeout: SandboxEnd.PAUSE });
  expect((await asCaller('ls')).stdout).toMatch(/SANDBOX\n.* base, pauses in \d+m\n/);
});
