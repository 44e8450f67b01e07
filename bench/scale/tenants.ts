// Measures how many turns a second one coordinator carries with one tenant, and with 10,000. The nodes are simulated, so
// that the coordinator sets the rate. The two installations take turns, so that the machine's other work falls on both.
import * as grpc from '@grpc/grpc-js';
import { sayTable } from '../../cli/output.js';
import { TurnServiceDefinition } from '../../shared/api.js';
import { encode, pathOf } from '../../shared/rpc/definition.js';
import { GIB, MIB } from '../../shared/units.js';
import { Cluster } from '../../test/harness/cluster.js';
import { atOnce, median, timed } from '../measure.js';
import { SimulatedNode } from './node.js';

const TENANTS = 10_000;
const CONVERSATIONS = 1000;
const NODES = 10;
const AT_ONCE = 32;
const ROUNDS = 11;
const LEAST_SHARE = 0.9;
const QUOTAS = { memoryBytes: 4096 * GIB, busyTurns: 1000, storedBytes: 4096 * GIB };

class Installation extends Cluster {
  simulated = Array.from({ length: NODES }, () => new SimulatedNode());
  secrets = [];
  turnsSoFar = 0;

  /** Events go to JetStream, and nobody reads them. */
  async subscribe() {}

  async fill(tenants) {
    for (const node of this.simulated) await node.join(this.nodeAddress, this.ticket);
    await atOnce(tenants, AT_ONCE, async (at) => {
      const id = at === 0 ? 'default' : `tenant-${at}`;
      await this.api.tenants.putTenant({ tenant: { id, quotas: QUOTAS } });
      this.secrets[at] = (await this.api.tokens.createToken({ name: 'backend', tenant: id })).secret;
    });
    this.channel = new grpc.Client(this.address, grpc.credentials.createInsecure());
  }

  /** A turn in each conversation. With many tenants, each conversation is another's. */
  async round() {
    const { beginTurn, endTurn } = TurnServiceDefinition.methods;
    const ms = await timed(() =>
      atOnce(CONVERSATIONS, AT_ONCE, async (at) => {
        const secret = this.secrets[Math.floor((at * this.secrets.length) / CONVERSATIONS)];
        const turnId = `turn-${this.turnsSoFar++}`;
        await this.#call(beginTurn, secret, { conversationId: `chat-${at}`, turnId, labels: { plan: 'pro' } });
        await this.#call(endTurn, secret, { turnId });
      }),
    );
    return (1000 * CONVERSATIONS) / ms;
  }

  /** A client for each token would have thousands of connections. */
  #call(method, secret, request) {
    const metadata = new grpc.Metadata();
    metadata.set('authorization', `Bearer ${secret}`);
    const head = [pathOf(TurnServiceDefinition, method), (each) => encode(method.requestType, each), (bytes) => bytes];
    return new Promise((resolve, reject) =>
      this.channel.makeUnaryRequest(...head, request, metadata, (error) => (error ? reject(error) : resolve())),
    );
  }

  async stop() {
    this.channel?.close();
    await Promise.all(this.simulated.map((node) => node.stop()));
    await super.stop();
  }
}

const runs = [1, TENANTS].map((tenants) => ({ tenants, rates: [] }));
try {
  for (const run of runs) {
    run.cluster = await Installation.start({ nodes: [] });
    await run.cluster.fill(run.tenants);
    // It makes the computers.
    await run.cluster.round();
  }
  for (let round = 0; round < ROUNDS; round++) for (const { cluster, rates } of runs) rates.push(await cluster.round());
  const share = median(runs[1].rates) / median(runs[0].rates);
  sayTable(
    ['TENANTS', 'TURNS A SECOND', 'SLOWEST ROUND', 'FASTEST', 'PEAK MEMORY'],
    runs.map(({ tenants, rates, cluster }) => [
      String(tenants),
      ...[median(rates), Math.min(...rates), Math.max(...rates)].map((rate) => rate.toFixed(0)),
      `${(cluster.coordinator.peakBytes / MIB).toFixed(0)} MiB`,
    ]),
  );
  console.log(`\nWith ${TENANTS} tenants the rate is ${share.toFixed(2)} of that with one.`);
  const faults = runs.flatMap(({ cluster }) => cluster.faults);
  if (share < LEAST_SHARE || faults.length > 0) {
    console.error(`Target missed: at least ${LEAST_SHARE}, and no error in the log`, ...faults.slice(0, 5));
    process.exitCode = 1;
  }
} finally {
  for (const { cluster } of runs) await cluster?.stop();
}
