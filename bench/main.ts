import assert from 'node:assert';
import { cpus } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { sayTable } from '../cli/output.js';
import { Cluster, docker, removeContainers } from '../test/harness/cluster.js';
import * as baseline from './baseline.js';
import { quantile, sideBySide, timed } from './measure.js';

/** Chromium goes on starting for a while after its first page is there. */
const BROWSER_SETTLE_MS = 1000;
const notes = [];
const OUTPUT_MIB = 256;
const OUTPUT = `head -c ${OUTPUT_MIB}M /dev/zero`;

/** Milliseconds until the work first calls back, though it is awaited to its end. */
async function toFirstOutput(work) {
  const startedAt = performance.now();
  let firstAt;
  await work(() => void (firstAt ??= performance.now()));
  assert(firstAt, 'the command printed nothing');
  return firstAt - startedAt;
}

async function measure(cluster) {
  const { casulo, api } = cluster;
  const rows = [];
  const add = async (work, runs, ours, theirs) => {
    console.error(`Measuring: ${work}`);
    rows.push({ work, ...(await sideBySide(runs, ours, theirs)) });
  };

  await add(
    'New computer to first output',
    { rounds: 20 },
    async () => {
      let turn;
      const ms = await toFirstOutput(async (onStdout) => {
        turn = await casulo.beginTurn(cluster.conversation());
        await turn.exec('echo hi', { onStdout });
      });
      await api.computers.discardComputer({ computerId: turn.computerId });
      return ms;
    },
    async () => {
      let container;
      const ms = await toFirstOutput(async (onOutput) =>
        baseline.exec((container = await baseline.startContainer()), 'echo hi', onOutput),
      );
      await container.remove({ force: true });
      return ms;
    },
  );

  const conversation = cluster.conversation();
  const computerId = await casulo.turn(conversation, (turn) => turn.computerId);
  const container = await baseline.startContainer();
  await add(
    'Hibernated to first output',
    { rounds: 50, warmUp: 10 },
    async () => {
      await api.computers.hibernateComputer({ computerId });
      return toFirstOutput((onStdout) => casulo.turn(conversation, (turn) => turn.exec('echo hi', { onStdout })));
    },
    async () => {
      await container.pause();
      return toFirstOutput(async (onOutput) => {
        await container.unpause();
        await baseline.exec(container, 'echo hi', onOutput);
      });
    },
  );

  const turn = await casulo.beginTurn(conversation);
  const trip = () => timed(async () => assert.equal((await turn.exec('true')).exitCode, 0));
  const dockerTrip = () => timed(() => baseline.exec(container, 'true'));
  await add("A command's round trip", { rounds: 200, warmUp: 50 }, trip, dockerTrip);

  // With no pause between commands, readying the next shell is part of the cost.
  const burst = (one) => async () =>
    (await timed(async () => {
      for (let count = 0; count < 20; count++) await one();
    })) / 20;
  await add('The same, 20 back to back', { rounds: 10 }, burst(trip), burst(dockerTrip));

  await add(
    `Output of ${OUTPUT_MIB} MiB`,
    { rounds: 5 },
    () =>
      timed(async () => {
        let bytes = 0;
        for await (const { data } of (await turn.spawn(OUTPUT)).bytes()) bytes += data.length;
        assert.equal(bytes, OUTPUT_MIB * 2 ** 20);
      }),
    () => timed(async () => assert((await baseline.exec(container, OUTPUT)) >= OUTPUT_MIB * 2 ** 20)),
  );
  await turn.end();

  const repeats = [];
  await add(
    'OpenBrowser',
    { rounds: 8 },
    () =>
      casulo.turn(cluster.conversation(), async (fresh) => {
        const ms = await timed(() => fresh.browser.open());
        await sleep(BROWSER_SETTLE_MS);
        for (let count = 0; count < 5; count++) repeats.push(await timed(() => fresh.browser.open()));
        await api.computers.discardComputer({ computerId: fresh.computerId });
        return ms;
      }),
    async () => {
      const plain = await baseline.startContainer();
      const ms = await toFirstOutput((onOutput) => baseline.exec(plain, baseline.START_BROWSER, onOutput));
      await plain.remove({ force: true });
      return ms;
    },
  );
  const first = quantile(rows.at(-1).casulo, 0.5);
  notes.push(
    `A repeated OpenBrowser takes ${quantile(repeats, 0.5).toFixed(1)} ms, 1/${Math.round(first / quantile(repeats, 0.5))} of the first.`,
  );
  return rows;
}

const cluster = await Cluster.start();
let rows;
try {
  rows = await measure(cluster);
} finally {
  await cluster.stop();
  await removeContainers(baseline.BASELINE_LABEL);
}

const { ServerVersion, CgroupVersion } = await docker.info();
console.log(
  `\n${cpus().length} CPUs (${cpus()[0].model}), Docker ${ServerVersion}, cgroup v${CgroupVersion}, Node ${process.versions.node}\n`,
);
const show = (work, ms) =>
  work.startsWith('Output') ? `${Math.round((OUTPUT_MIB * 1000) / ms)} MiB/s` : `${ms.toFixed(1)} ms`;
sayTable(
  ['WORK', 'CASULO', 'P99', 'DOCKERODE', 'P99', "CASULO'S SPEED"],
  rows.map(({ work, casulo, docker: plain }) => [
    work,
    ...[casulo, plain].flatMap((times) => [0.5, 0.99].map((share) => show(work, quantile(times, share)))),
    `${(quantile(plain, 0.5) / quantile(casulo, 0.5)).toFixed(2)}×`,
  ]),
);
console.log(`\n${notes.join('\n')}`);
