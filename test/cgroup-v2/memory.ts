import assert from 'node:assert/strict';
import { Cause, ComputerState } from 'casulo';
import { readFileSync } from 'node:fs';
import { readUntil } from '../harness/wait.js';
import { HOG, MIB, startCounter, subject, until } from './harness/subject.js';

async function verdict(turn, line) {
  const { exitCode, explanation } = await turn.exec(line);
  return [exitCode, explanation.cause, explanation.memoryKill?.suggestedSize];
}

subject('memory', {}, (check) => {
  check('a greedy command is told its peak, its limit and a size, and the guest survives', async (up) => {
    const turn = await up.smallTurn();
    const count = await startCounter(turn);
    const { exitCode, explanation } = await turn.exec(HOG, { processId: 'hog' });
    assert.deepEqual([exitCode, explanation.cause], [137, Cause.OUT_OF_MEMORY]);
    const { peakBytes, size, limitBytes, suggestedSize, processId } = explanation.memoryKill;
    const kill = { size, limitBytes, suggestedSize, processId };
    assert.deepEqual(kill, { size: '1cpu-512mb', limitBytes: 512 * MIB, suggestedSize: '1cpu-1gb', processId: 'hog' });
    assert.ok(peakBytes > 500 * MIB, `the peak is ${peakBytes}`);
    assert.match(explanation.message, /512 MB of size 1cpu-512mb.*Choose size 1cpu-1gb/);
    assert.deepEqual((await up.event('memory.exhausted', turn.computerId)).data.explanation, explanation);
    assert.equal(up.eventsOf(turn.computerId, 'memory.warning').length, 2);
    assert.equal(await count(turn), 1);
  });

  check('a kernel that dies for memory says so, and a boot has an id of its own', async (up) => {
    const turn = await up.smallTurn();
    const { explanation, kernelLost } = await turn.runCode("b'x' * (700 << 20)");
    assert.deepEqual([explanation.cause, kernelLost], [Cause.OUT_OF_MEMORY, true]);
    const file = '/proc/sys/kernel/random/boot_id';
    const { stdout } = await turn.exec(`cat ${file}`);
    assert.match(stdout, /^[\da-f-]{36}\n$/);
    assert.notEqual(stdout, readFileSync(file, 'utf8'));
  });

  check('a kill hidden in a pipeline exits 0 and is told, and a bystander is told of none', async (up) => {
    const turn = await up.smallTurn();
    const bystander = await turn.spawn('read -r; exit 1', { stdin: true });
    assert.deepEqual(await verdict(turn, `${HOG} | cat`), [0, Cause.EXITED, '1cpu-1gb']);
    await bystander.closeInput();
    const { exitCode, explanation } = await bystander.wait();
    assert.deepEqual([exitCode, explanation.cause, explanation.memoryKill], [1, Cause.EXITED, undefined]);
  });

  check('kill -9 and exit 137 after a real kill are not memory', async (up) => {
    const turn = await up.smallTurn();
    assert.deepEqual(await verdict(turn, HOG), [137, Cause.OUT_OF_MEMORY, '1cpu-1gb']);
    assert.deepEqual(await verdict(turn, 'kill -9 $$'), [137, Cause.SIGNALED, undefined]);
    assert.deepEqual(await verdict(turn, 'exit 137'), [137, Cause.EXITED, undefined]);
  });

  check("Node's heap is the size, and a limit of its own is named as that", async (up) => {
    const turn = await up.smallTurn();
    const fill = `-e 'for (const a = [];;) a.push(new Array(131072).fill(.5))' || exit 1`;
    assert.deepEqual(await verdict(turn, `node ${fill}`), [1, Cause.OUT_OF_MEMORY, '1cpu-1gb']);
    const { explanation } = await turn.exec(`node --max-old-space-size=48 ${fill}`);
    assert.deepEqual([explanation.cause, explanation.programLimit?.bytes], [Cause.PROGRAM_MEMORY_LIMIT, 48 * MIB]);
  });

  check("a turn's peak has a short spike, and no file cache", async (up) => {
    const conversation = await up.conversationOf({ size: '1cpu-512mb' });
    const peakOf = async (line) => {
      const turn = await up.casulo.beginTurn(conversation);
      assert.equal((await turn.exec(line)).exitCode, 0);
      return (await turn.end()).peakMemoryBytes / MIB;
    };
    const spike = await peakOf('dd if=/dev/zero of=/dev/null bs=200M count=1');
    assert.ok(spike > 200 && spike < 300, `the peak is ${spike} MB`);
    const cache = await peakOf('dd if=/dev/zero of=gone bs=1M count=200 status=none; rm gone');
    assert.ok(cache < 120, `the peak is ${cache} MB`);
  });

  check('file cache that fills the computer gives no warning', async (up) => {
    const turn = await up.smallTurn();
    const { stdout } = await turn.exec('dd if=/dev/zero of=big bs=1M count=600 status=none; cat big | wc -c');
    assert.equal(Number(stdout), 600 * MIB);
    const cgroup = await up.cgroup(turn.computerId);
    assert.ok(Number(cgroup('memory.current')) > 0.8 * 512 * MIB, 'the cache is not past the first threshold');
    const since = new Date();
    for await (const { usage } of up.api.computers.watchUsage({ computerId: turn.computerId })) {
      assert.ok(usage.memoryBytes > MIB && usage.memoryBytes < 200 * MIB, `${usage.memoryBytes} bytes are in use`);
      if (usage.time > since) break;
    }
    // A computer's events are in order, so a warning would come before this one.
    await turn.end();
    await up.turnEnded(turn);
    assert.deepEqual(up.eventsOf(turn.computerId, 'memory.warning'), []);
  });

  check('a kill takes the whole tree, setsid children too, and nothing else', async (up) => {
    const turn = await up.smallTurn();
    const sleepers = async () => Number((await turn.exec('pgrep -xc sleep')).stdout);
    await turn.spawn('sleep 600');
    const tree = await turn.spawn('(setsid sleep 600 &); sudo setsid -f sleep 600; echo started; sleep 600; true');
    await readUntil(tree, 'started');
    await until('four sleepers', async () => (await sleepers()) === 4);
    await tree.kill();
    const { explanation } = await tree.wait();
    assert.deepEqual([explanation.cause, explanation.memoryKill], [Cause.REQUESTED, undefined]);
    await until('only the bystander to be left', async () => (await sleepers()) === 1);
  });

  check('docker kill, even just after a real kill, is CRASHED', async (up) => {
    const turn = await up.smallTurn();
    const container = await up.container(turn.computerId);
    const running = await turn.spawn('sleep 600');
    assert.equal((await turn.exec(HOG)).explanation.cause, Cause.OUT_OF_MEMORY);
    await container.kill();
    for (const { explanation } of [await running.wait(), await turn.ended()]) {
      assert.deepEqual([explanation.cause, explanation.memoryKill], [Cause.CRASHED, undefined]);
    }
    assert.equal((await up.computer(turn.computerId)).state, ComputerState.STOPPED);
    // The cgroups went with the container, and must have been made again.
    const next = await up.casulo.beginTurn(turn.conversation);
    assert.deepEqual(await verdict(next, HOG), [137, Cause.OUT_OF_MEMORY, '1cpu-1gb']);
  });
});
