import assert from 'node:assert';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Start } from 'casulo';
import { addSwap } from '../test/harness/swap.js';
import { readUntil, until } from '../test/harness/wait.js';
import { median, quantile, timed } from './measure.js';

const TICKS_PER_SECOND = 100;
const WINDOW_MS = 30_000;
const mib = (bytes) => `${(bytes / 2 ** 20).toFixed(1)} MiB`;

/** With what its finished children used. */
function cpuSeconds({ child }) {
  const fields = readFileSync(`/proc/${child.pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / TICKS_PER_SECOND;
}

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
  const before = cpuSeconds(cluster.nodes[0]);
  const ms = await timed(() => sleep(WINDOW_MS));
  const share = ((cpuSeconds(cluster.nodes[0]) - before) * 1000) / ms;
  assert.equal((await cluster.node(cluster.nodes[0].id)).runningComputers, 100);
  return [["Node agent's CPU, 100 running computers", `${(100 * share).toFixed(1)}%`, '', 'one core', '', '']];
}

export async function swap(cluster) {
  const { casulo, api } = cluster;
  const node = () => cluster.node(cluster.nodes[0].id);
  const hibernate = ({ computerId }) => api.computers.hibernateComputer({ computerId });
  const removeSwap = await addSwap('8G');
  try {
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
      hibernate(each).then(() => until('room', async () => (await node()).hibernatedBytes < 9 * 2 ** 30));
    const conversations = await populate(cluster, 200, withRoom);
    await until('all to be in swap', async () => (await node()).hibernatedBytes < 2 ** 31);
    const all = (await node()).hibernatedBytes;
    const wakes = [];
    for (const conversation of conversations) {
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
      ['Held by 200 hibernated computers', mib(all), '', '', '', ''],
      [
        'Waking each of those, to its output',
        ...[median(wakes), quantile(wakes, 0.99)].map((ms) => `${ms.toFixed(1)} ms`),
        '',
        '',
        '',
      ],
    ];
  } finally {
    await cluster.cli(['down']);
    await removeSwap();
  }
}
swap.settings = { nodes: [{ nodeMemory: '16gb' }] };
