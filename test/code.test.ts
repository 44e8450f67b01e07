import { Admission, Cause, ComputerState } from 'casulo';
import { beforeEach, describe, expect, test } from 'vitest';
import { e2bEnv, runWithNewest } from './harness/sdks.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { collect, refusal, until } from './harness/wait.js';

const SETTINGS = { size: '1cpu-512mb', network: ['none'], env: { GREETING: 'olá' } };
const SLEEP = 'import time; print("asleep"); time.sleep(600)';
const GONE = 'variables and imports are gone';

let cluster, casulo, api, conversation, turn, computerId;
useCluster({ nodes: [{}] }, async (started) => {
  ({ casulo, api } = cluster = started);
  conversation = await cluster.conversationOf(SETTINGS);
});

const textOf = (bytes) => Buffer.from(bytes).toString();
const stream = (code, request, options) => api.code.runCode({ computerId, turnId: turn.id, code, ...request }, options);

/** `onOutput` is called at its first output. */
async function run(code, { onOutput, signal, ...request } = {}) {
  const all = { kinds: [], stdout: '', stderr: '', results: [] };
  for await (const { event } of stream(code, request, { signal })) {
    const { $case: kind, value } = event;
    if (kind === 'stdout' && !all.stdout) await onOutput?.();
    if (kind === 'stdout' || kind === 'stderr') all[kind] += value;
    else if (kind === 'result') all.results.push(value);
    else all[kind] = value;
    if (kind !== all.kinds.at(-1)) all.kinds.push(kind);
  }
  const value = all.results.find((result) => result.value)?.data['text/plain'];
  return { ...all, ...all.end, ...all.end.explanation, value: value && textOf(value) };
}

async function nextTurn(between) {
  const ended = await turn.end();
  await between?.();
  turn = await casulo.beginTurn(conversation);
  return ended;
}

describe('a kernel in the smallest computer, with no network', () => {
  beforeEach(async () => {
    ({ computerId } = turn = await casulo.beginTurn(conversation));
    return () => turn.end();
  });

  test('from a CSV, two calls in two turns with a hibernation between them give a PNG', async () => {
    await turn.writeFile('sales.csv', 'city,sold\n東京,3\nRecife,5\n東京,4\n');
    const read = await run('import pandas\nsold = pandas.read_csv("sales.csv").groupby("city").sum()\nsold');
    const table = { columns: ['city', 'sold'], indexColumns: 1, rowsJson: expect.any(String), rowCount: 2 };
    expect(read).toMatchObject({ kinds: ['result', 'end'], results: [{ table }], count: 1, cause: Cause.COMPLETED });
    expect(JSON.parse(read.results[0].table.rowsJson).flat()).toEqual(['Recife', 5, '東京', 7]);
    const { receipt } = await nextTurn(async () => {
      const { computer } = await api.computers.hibernateComputer({ computerId });
      expect(computer.state).toBe(ComputerState.HIBERNATED);
    });
    expect(receipt).toMatchObject({ commands: 1, causes: [{ cause: Cause.EXITED, count: 1 }] });

    // A glyph that no font has would be a warning.
    const drawn = await run('sold.plot.bar();');
    expect(drawn).toMatchObject({ stderr: '', kinds: ['result', 'end'], count: 2 });
    expect(textOf(drawn.results[0].data['image/png'].subarray(1, 4))).toBe('PNG');
  });

  test("output of every kind arrives in order, with the agent's variables and the call's own", async () => {
    const code = `import ctypes, getpass, os
print(getpass.getuser(), os.getcwd(), os.environ["GREETING"], os.environ["OWN"])
os.system("echo child $OWN")
ctypes.CDLL(None).puts(b"C")
display(1)
os.write(2, b"after")
1 / 0`;
    const result = await run(code, { env: { OWN: 'mine' } });
    expect(result).toMatchObject({
      kinds: ['stdout', 'result', 'stderr', 'error', 'end'],
      stdout: 'user /workspace olá mine\nchild mine\nC\n',
      error: {
        name: 'ZeroDivisionError',
        message: 'division by zero',
        traceback: expect.stringContaining('> 7 1 / 0'),
      },
      cause: Cause.FAILED,
    });
    await nextTurn(() =>
      api.agents.putAgent({ agent: { id: conversation.agentId, ...SETTINGS, env: { LATER: 'x' } } }),
    );
    expect((await run('[os.environ.get(name) for name in ("OWN", "GREETING", "LATER")]')).value).toBe(
      "[None, None, 'x']",
    );
    expect((await run('input()')).error.name).toBe('StdinNotImplementedError');
    const large = await run('from IPython.display import HTML; HTML("x" * 4_000_000)');
    expect(large.stderr).toContain("a result's text/html form of 4000000 bytes was left out");
    expect(Object.keys(large.results[0].data)).toEqual(['text/plain']);
  });

  test('code waits for a slow reader, which misses nothing', async () => {
    for (const [show, file] of [
      ['print', 'printed'],
      ['display', 'displayed'],
    ]) {
      const code = `for _ in range(32): ${show}("x" * 2**20)\nopen("${file}", "w").close()`;
      const events = stream(code)[Symbol.asyncIterator]();
      const first = await events.next();
      const idle =
        'p=$(pgrep -of "[/]kernel.py"); until a=$(cut -d" " -f14,15 /proc/$p/stat); sleep 0.3; [ "$a" = "$(cut -d" " -f14,15 /proc/$p/stat)" ]; do :; done';
      expect((await turn.exec(`${idle}; ls ${file}`)).exitCode).toBe(2);
      const values = [first.value, ...(await collect({ [Symbol.asyncIterator]: () => events }))].map(
        ({ event }) => event.value,
      );
      const bytes = values.reduce((sum, value) => sum + ((value.data?.['text/plain'] ?? value).length ?? 0), 0);
      expect(bytes).toBe(32 * (MIB + (show === 'print' ? 1 : 2)));
    }
  });

  test("an interrupt, a timeout, a closed stream and the turn's end each stop the code, and keep its variables", async () => {
    await run('kept = 1');
    const interrupted = await run(SLEEP, {
      async onOutput() {
        expect((await api.code.listKernels({ computerId })).kernels).toEqual([{ id: '', cwd: '', busy: true }]);
        await api.code.interruptKernel({ computerId });
      },
    });
    expect(interrupted).toMatchObject({ error: { name: 'KeyboardInterrupt' }, cause: Cause.REQUESTED });
    const timeout = { seconds: 0, nanos: 1e6 };
    expect(await run('import os; os.system("sleep 600")', { timeout })).toMatchObject({ cause: Cause.TIMED_OUT });

    const awaiting = 'import asyncio; print("asleep"); await asyncio.sleep(600)';
    await run(awaiting, { onOutput: () => api.code.interruptKernel({ computerId }) });

    const closing = new AbortController();
    await refusal(run(SLEEP, { signal: closing.signal, onOutput: () => closing.abort() }));
    let waiting;
    const cancelled = await run(SLEEP, {
      async onOutput() {
        waiting = run('kept = 2').catch((error) => error);
        await api.turns.endTurn({ turnId: turn.id, cause: Cause.CANCELLED });
      },
    });
    expect(cancelled.message).toBe('The code was stopped because its turn was cancelled.');
    await waiting;
    await nextTurn();
    expect(await run('kept')).toMatchObject({ value: '1', kinds: ['result', 'end'] });
  });

  test('kernels keep apart, in their own folders, and bad requests are refused', async () => {
    const other = { computerId, kernelId: 'other' };
    expect((await refusal(api.code.startKernel({ ...other, cwd: '/nowhere' }))).reason).toBe('FILE_NOT_FOUND');
    expect((await refusal(api.code.stopKernel(other))).reason).toBe('KERNEL_NOT_FOUND');
    const calls = ['import os; own = os.getcwd()', 'import os; own = os.getcwd()'];
    const counts = await Promise.all(calls.map(async (code) => (await run(code, { ...other, cwd: '/tmp' })).count));
    expect(counts.sort()).toEqual([1, 2]);
    expect([(await run('own', other)).value, (await run('own')).error.name]).toEqual(["'/tmp'", 'NameError']);
    await api.code.stopKernel(other);
    expect((await api.code.listKernels({ computerId })).kernels.map(({ id }) => id)).toEqual(['']);

    // As on an image from before the code interpreter.
    const folder = '/usr/lib/python3/dist-packages/ipykernel';
    await turn.exec(`sudo mv ${folder} ${folder}-away`);
    const missing = await refusal(stream('1', other));
    await turn.exec(`sudo mv ${folder}-away ${folder}`);
    expect(missing).toMatchObject({
      reason: 'KERNEL_FAILED',
      message: expect.stringContaining('pip install ipykernel'),
    });
    expect((await refusal(stream('1', { env: { 'A=': '' } }))).reason).toBe('INVALID_ARGUMENT');
  });

  test('a kernel that is lost says why, once: to the call that it dies in, or to the next', async () => {
    const hog = await run('parts = []\nwhile True: parts.append(b"x" * 2**24)');
    expect(hog).toMatchObject({
      kernelLost: true,
      cause: Cause.OUT_OF_MEMORY,
      memoryKill: { suggestedSize: '1cpu-1gb' },
    });
    expect(hog.message).toMatch(/^The Python kernel was stopped because the computer ran out of memory.* are gone/);

    const deaf = 'import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); print("deaf"); time.sleep(600)';
    const killed = await run(deaf, { onOutput: () => api.code.interruptKernel({ computerId }) });
    expect(killed).toMatchObject({ kinds: ['stdout', 'end'], kernelLost: true, cause: Cause.REQUESTED });
    expect(killed.message).toContain('ignored an interrupt');

    await turn.exec(`kill -SEGV ${(await run('import os; os.getpid()')).value}`);
    await until('its end', async () => !(await turn.processes()).some(({ service, exit }) => service && !exit));
    expect((await run('1')).restarted.message).toMatch(new RegExp(`SIGSEGV.*${GONE}`));

    const { id } = turn;
    await turn.writeFile('changed', '');
    await nextTurn(() => casulo.undo(id));
    expect(await run('1')).toMatchObject({ restarted: { cause: Cause.UNDONE }, value: '1', count: 1 });

    cluster.nodeSettings.push({});
    await cluster.startNode(1);
    const from = { nodeId: cluster.nodes[0].id };
    await nextTurn(async () => {
      await api.fleet.drainNode(from);
      await until('the move', async () => (await cluster.node(from.nodeId)).admission === Admission.DRAINED, 150_000);
    });
    expect((await run('1')).restarted).toMatchObject({ cause: Cause.EVICTED, message: expect.stringContaining(GONE) });
  });
});

test('exit() ends only its own code, and a table can be written for a spreadsheet', async () => {
  ({ computerId } = turn = await casulo.beginTurn(conversation));
  const exited = await run('kept = 1; exit(3); print("after")');
  expect(exited).toMatchObject({ stdout: '', stderr: '', error: { name: 'SystemExit', message: '3' } });
  const later = await run('import pandas; pandas.DataFrame([kept]).to_excel("/tmp/kept.xlsx"); kept');
  expect([later.value, later.restarted]).toEqual(['1', undefined]);
  await turn.end();
});

test("E2B's code interpreter runs on it", async () => {
  await api.agents.putAgent({ agent: { id: 'small', size: '1cpu-512mb' } });
  const seen = await runWithNewest(
    '@e2b/code-interpreter',
    e2bEnv(cluster),
    `const sandbox = await sdk.Sandbox.create('small');
    const shown = async (...call) => {
      const { text, results, logs, error, executionCount } = await sandbox.runCode(...call);
      return { text, results: results.map(({ raw }) => raw), ...logs, error, executionCount };
    };
    // After a refusal the SDK leaves its timer running, which would keep this program alive.
    const refused = { requestTimeoutMs: 0 };
    const seen = {
      first: await shown('import os; print("é", os.environ["A"]); os.getcwd()', { envs: { A: 'b' } }),
      json: await shown('{"a": [1]}'),
      table: await shown('import pandas; frame = pandas.DataFrame({"a": [1, 2]}, ["x", "y"]); frame.plot(); frame'),
      bash: await shown('echo $USER', { language: 'bash' }),
      java: await sandbox.runCode('1', { language: 'java', ...refused }).catch(String),
    };
    const context = await sandbox.createCodeContext({ cwd: '/tmp' });
    await sandbox.runCode('own = 1', { context });
    await sandbox.restartCodeContext(context);
    seen.restarted = await shown('own', { context });
    seen.contexts = await sandbox.listCodeContexts();
    await sandbox.removeCodeContext(context);
    seen.removed = await sandbox.runCode('1', { context, ...refused }).catch(String);
    seen.hog = await shown('parts = []\\nwhile True: parts.append(b"x" * 2**24)');
    await sandbox.kill();
    return seen;`,
  );
  expect(seen).toMatchObject({
    first: { text: '/home/user', stdout: ['é b\n'], executionCount: 1 },
    json: { results: [{ json: { a: [1] } }] },
    table: { results: [{ data: { a: [1, 2] }, html: expect.any(String) }, { png: expect.stringMatching(/^iVBOR/) }] },
    bash: { stdout: ['user\n'] },
    java: expect.stringContaining('Casulo does not support code in'),
    restarted: { stderr: [], error: { name: 'NameError' } },
    contexts: [{ cwd: '/home/user', language: 'python' }, { cwd: '/tmp' }],
    removed: expect.stringMatching(/^NotFoundError/),
    hog: { error: { name: 'MemoryError', value: expect.stringContaining('the computer ran out of memory') } },
  });
});
