import assert from 'node:assert';
import { readFileSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cause, Start } from 'casulo';
import { addSwap } from '../test/harness/swap.js';
import { readUntil, until } from '../test/harness/wait.js';
import { median, quantile, timed } from './measure.js';

const TICKS_PER_SECOND = 100;
const WINDOW_MS = 30_000;
const HIBERNATED = 1000;
const PID_MAX = '/proc/sys/kernel/pid_max';
/** An idle computer has about 40 threads, with Docker's. */
const PIDS_NEEDED = 128 * HIBERNATED;
const WAKE_EVERY = 10;
const mib = (bytes) => `${(bytes / 2 ** 20).toFixed(1)} MiB`;

/** With what its finished children used. */
function cpuSeconds({ child }) {
  const fields = readFileSync(`/proc/${child.pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / TICKS_PER_SECOND;
}

async function cpuShare(program) {
  const before = cpuSeconds(program);
  const ms = await timed(() => sleep(WINDOW_MS));
  return `${((100_000 * (cpuSeconds(program) - before)) / ms).toFixed(1)}%`;
}

const hostBytes = (name) =>
  1024 * Number(new RegExp(`${name}: +(\\d+)`).exec(readFileSync('/proc/meminfo', 'utf8'))[1]);

/** Two at a time, each with a process of its own left running. */
async function populate(cluster, count, afterEach = () => {}) {
  const conversations = Array.from({ length: count }, () => cluster.conversation());
  const waiting = [...conversations];
  const worker = async () => {
    for (let next; (next = waiting.pop());) {
      const turn = await cluster.casulo.beginTurn(next);
      (await turn.spawn('sleep 3600', { background: true })).detach();
      await turn.end();
      await afterEach(turn);
    }
  };
  await Promise.all([worker(), worker()]);
  return conversations;
}

export async function nodeAgentCpu(cluster) {
  await populate(cluster, 100);
  await sleep(5000);
  const share = await cpuShare(cluster.nodes[0]);
  assert.equal((await cluster.node(cluster.nodes[0].id)).runningComputers, 100);
  return [["Node agent's CPU, 100 running computers", share, '', 'one core', '', '']];
}

export async function swap(cluster) {
  const { casulo, api } = cluster;
  const node = () => cluster.node(cluster.nodes[0].id);
  const hibernate = ({ computerId }) => api.computers.hibernateComputer({ computerId });
  const removeSwap = await addSwap('24G');
  const pidMax = readFileSync(PID_MAX, 'utf8');
  try {
    writeFileSync(PID_MAX, String(Math.max(Number(pidMax), PIDS_NEEDED)));
    const turn = await casulo.beginTurn(cluster.conversation());
    const line = `python3 -c "import os, time; held = os.urandom(400 << 20); print('holding', flush=True); time.sleep(600)"`;
    await readUntil(await turn.spawn(line, { background: true }), 'holding');
    await turn.end();
    const running = await until(
      'a sample',
      async () => (await node()).usedBytes > 400 * 2 ** 20 && (await node()).usedBytes,
    );
    await hibernate(turn);
    await until('its memory to go', async () => (await node()).hibernatedBytes < 2 ** 31);
    const held = (await node()).hibernatedBytes;
    await api.computers.discardComputer({ computerId: turn.computerId });

    // Each reserves 2 GB until it is in swap, and a node without room would stop it instead.
    const withRoom = (each) =>
      hibernate(each).then(() => until('room', async () => (await node()).hibernatedBytes < 16 * 2 ** 30));
    const before = { available: hostBytes('MemAvailable'), swap: hostBytes('SwapFree') };
    const conversations = await populate(cluster, HIBERNATED, withRoom);
    await until('all to be in swap', async () => (await node()).hibernatedBytes === (await node()).usedBytes);
    const { hibernatedBytes: all, computers, runningComputers } = await node();
    assert.deepEqual([computers, runningComputers], [HIBERNATED, 0]);
    const paused = (await cluster.containers()).filter(({ State }) => State === 'paused');
    assert.equal(paused.length, HIBERNATED);
    const others = [
      ["  The host's memory, with Docker's and the kernel's", mib(before.available - hostBytes('MemAvailable'))],
      ['  Its swap', mib(before.swap - hostBytes('SwapFree'))],
      ["  The node agent's CPU", await cpuShare(cluster.nodes[0])],
    ];
    // The node is now at its limit, so one more takes the place of the oldest.
    await casulo.turn(cluster.conversation(), (extra) => extra.exec('true'));
    const { data } = await cluster.event('computer.stopped');
    assert.equal(data.explanation.cause, Cause.EVICTED);
    assert(conversations.slice(-2).some(({ conversationId }) => conversationId === data.computer.conversationId));
    const wakes = [];
    for (const conversation of conversations.filter((_, at) => at % WAKE_EVERY === 0)) {
      let next;
      wakes.push(
        await timed(async () => {
          next = await casulo.beginTurn(conversation);
          assert.deepEqual([next.start, (await next.exec('pgrep -xc sleep')).stdout], [Start.CONTINUED, '1\n']);
        }),
      );
      await api.computers.discardComputer({ computerId: next.computerId });
    }
    return [
      [
        'Held by a hibernated computer, with swap',
        mib(held),
        '',
        mib(running),
        '',
        `${((100 * held) / running).toFixed(1)}%`,
      ],
      ...[[`Held by ${HIBERNATED} hibernated computers`, mib(all)], ...others].map((cells) => [
        ...cells,
        '',
        '',
        '',
        '',
      ]),
      [
        'Waking one of those, to its output',
        ...[median(wakes), quantile(wakes, 0.99)].map((ms) => `${ms.toFixed(1)} ms`),
        '',
        '',
        '',
      ],
    ];
  } finally {
    await cluster.cli(['down']);
    writeFileSync(PID_MAX, pidMax);
    await removeSwap();
  }
}
swap.settings = { nodes: [{ nodeMemory: '24gb' }] };
