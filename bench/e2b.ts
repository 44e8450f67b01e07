// E2B's SDK, and the code interpreter, beside Casulo's own client running a command.
import assert from 'node:assert';
import { createRequire } from 'node:module';
import { e2bOptions, SDKS } from '../test/harness/sdks.js';
import { until } from '../test/harness/wait.js';
import { row, sideBySide, timed, toFirstOutput } from './measure.js';

const sdk = () => createRequire(`${SDKS}/`)('e2b-2.45');
/** Node compiles hot code only after some thousands of calls, which a daemon in use has long had. */
const HOT_CALLS = 1000;

async function tripsBeside(cluster, work) {
  const turn = await cluster.casulo.beginTurn(cluster.conversation());
  const trips = [() => work(turn), async () => assert.equal((await turn.exec('true')).exitCode, 0)];
  for (let count = 0; count < HOT_CALLS; count++) for (const trip of trips) await trip();
  return sideBySide({ rounds: 200 }, ...trips.map((trip) => () => timed(trip)));
}

export async function e2bStart(cluster) {
  const { casulo, api, nodes } = cluster;
  const refilled = () => until('a refill', async () => (await cluster.node(nodes[0].id)).warmComputers === 2);
  const firstOutput = (start) => async () => {
    await refilled();
    let discard;
    const ms = await toFirstOutput(async (onStdout) => (discard = await start(onStdout)));
    await discard();
    await refilled();
    return ms;
  };
  const times = await sideBySide(
    { rounds: 30, warmUp: 15 },
    firstOutput(async (onStdout) => {
      const sandbox = await sdk().Sandbox.create(e2bOptions(cluster));
      await sandbox.commands.run('echo hi', { onStdout });
      return () => sandbox.kill();
    }),
    firstOutput(async (onStdout) => {
      const turn = await casulo.beginTurn(cluster.conversation());
      await turn.exec('echo hi', { onStdout });
      return () => api.computers.discardComputer({ computerId: turn.computerId });
    }),
  );
  return [row("E2B's SDK: new sandbox to first output, beside our client", times)];
}
e2bStart.settings = { nodes: [{ warm: 2 }] };

export async function e2bRoundTrip(cluster) {
  const sandbox = await sdk().Sandbox.create(e2bOptions(cluster));
  const times = await tripsBeside(cluster, () => sandbox.commands.run('true'));
  return [row("E2B's SDK: a command's round trip, beside our client", times)];
}

export async function runCode(cluster) {
  const times = await tripsBeside(cluster, async (turn) => assert.equal((await turn.runCode('1 + 1')).value.text, '2'));
  return [row("runCode on a started kernel, beside a command's round trip", times)];
}
