import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cause } from 'casulo';
import { docker } from '../test/harness/cluster.js';
import { until } from '../test/harness/wait.js';
import * as baseline from './baseline.js';
import { median, row, sideBySide, timed, toFirstOutput } from './measure.js';
import { newConversation, wakes } from './starts.js';

/** Chromium goes on starting for a while after its first page is there. */
const BROWSER_SETTLE_MS = 1000;
const BURST = 30;
/** The default of --warm. */
const WARM = 2;

export async function startWarm(cluster) {
  const { id } = cluster.nodes[0];
  const refilled = () => until('a refill', async () => (await cluster.node(id)).warmComputers === 2);
  await refilled();
  return [
    row('New conversation to first output, warm', await newConversation(cluster, { rounds: 20, warmUp: 10 }, refilled)),
  ];
}
startWarm.settings = { nodes: [{ warm: 2 }] };

export async function startCold(cluster) {
  return [row('The same, with none warm', await newConversation(cluster, { rounds: 20, warmUp: 2 }))];
}

export async function burst(cluster) {
  const { agentId } = await cluster.conversationOf({ size: '1cpu-512mb' });
  const warm = (count) =>
    until('a refill', async () => (await cluster.node(cluster.nodes[0].id)).warmComputers >= count, 180_000);
  const all = async (start) => {
    const removals = [];
    const ms = await timed(() => Promise.all(Array.from({ length: BURST }, async () => removals.push(await start()))));
    await Promise.all(removals.map((remove) => remove()));
    return [ms];
  };
  const conversation = async () => {
    const turn = await cluster.casulo.beginTurn(cluster.conversation(agentId));
    await turn.exec('echo hi');
    return () => cluster.api.computers.discardComputer({ computerId: turn.computerId });
  };
  await warm(WARM);
  // First, since the node goes on making warm computers after a burst.
  const docker = await all(async () => {
    const container = await baseline.startContainer();
    await baseline.exec(container, 'echo hi');
    return () => container.remove({ force: true });
  });
  const first = await all(conversation);
  await warm(BURST);
  return [
    row(`${BURST} new conversations at once, to the last one's output`, { casulo: first, docker }),
    row('The same again, once the warm pool has grown', { casulo: await all(conversation), docker }),
  ];
}
burst.settings = { nodes: [{ warm: WARM, nodeMemory: '64gb' }] };

export async function wake(cluster) {
  return [row('Hibernated, in memory, to first output', await wakes(cluster, { rounds: 100, warmUp: 50 }))];
}

export async function roundTrip(cluster) {
  const [turn, container] = [await cluster.casulo.beginTurn(cluster.conversation()), await baseline.startContainer()];
  const trip = () => timed(async () => assert.equal((await turn.exec('true')).exitCode, 0));
  // Node compiles hot code only after some thousands of calls, which a daemon in use has long had.
  for (let count = 0; count < 1000; count++) await trip();
  return [
    row(
      "A command's round trip",
      await sideBySide({ rounds: 100 }, trip, () => timed(() => baseline.exec(container, 'true'))),
    ),
  ];
}

export async function verdict(cluster) {
  const turn = await cluster.casulo.beginTurn(await cluster.conversationOf({ size: '1cpu-512mb' }));
  const events = await docker.getEvents({ filters: { event: ['oom'], label: [`casulo.computer=${turn.computerId}`] } });
  let oomAt;
  events.on('data', () => (oomAt ??= performance.now()));
  const lags = [];
  for (let round = 0; round < 20; round++) {
    oomAt = undefined;
    assert.equal((await turn.exec(`python3 -c "b'x' * (700 << 20)"`)).explanation.cause, Cause.OUT_OF_MEMORY);
    const verdictAt = performance.now();
    lags.push(verdictAt - (await until("Docker's event", () => oomAt)));
    await sleep(200);
  }
  events.destroy();
  const [, middle, worst] = row('', { casulo: lags, docker: lags });
  return [["Memory kill to verdict, after Docker's event", middle, worst, '', '', '']];
}

export async function browser(cluster) {
  const repeats = [];
  const times = await sideBySide(
    { rounds: 5 },
    () =>
      cluster.casulo.turn(cluster.conversation(), async (fresh) => {
        const ms = await timed(() => fresh.browser.open());
        await sleep(BROWSER_SETTLE_MS);
        for (let count = 0; count < 5; count++) repeats.push(await timed(() => fresh.browser.open()));
        await cluster.api.computers.discardComputer({ computerId: fresh.computerId });
        return ms;
      }),
    async () => {
      const plain = await baseline.startContainer();
      const ms = await toFirstOutput((onOutput) => baseline.exec(plain, baseline.START_BROWSER, onOutput));
      await plain.remove({ force: true });
      return ms;
    },
  );
  return [row('OpenBrowser', times), ['The same, repeated', `${median(repeats).toFixed(1)} ms`, '', '', '', '']];
}
