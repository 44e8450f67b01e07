// Runs the benchmarks whose names match the argument, or all, and prints one table.
import { cpus } from 'node:os';
import { sayTable } from '../cli/output.js';
import { Cluster, docker, removeContainers } from '../test/harness/cluster.js';
import { BASELINE_LABEL } from './baseline.js';
import * as checkpoints from './checkpoints.js';
import * as consoleRpc from './console-rpc.js';
import * as density from './density.js';
import * as disk from './disk.js';
import * as e2b from './e2b.js';
import * as gateways from './gateways.js';
import * as latency from './latency.js';
import * as network from './network.js';
import * as pace from './pace.js';
import * as previews from './previews.js';
import * as rpc from './rpc.js';
import * as saves from './saves.js';
import * as throughput from './throughput.js';

const wanted = new RegExp(process.argv[2] ?? '', 'i');
const rows = [];
for (const [name, measure] of [
  latency,
  pace,
  e2b,
  throughput,
  previews,
  gateways,
  network,
  disk,
  checkpoints,
  saves,
  rpc,
  consoleRpc,
  density,
].flatMap(Object.entries)) {
  if (!wanted.test(name)) continue;
  console.error(`Measuring ${name}`);
  const cluster = await (measure.cluster ?? Cluster).start(measure.settings);
  try {
    rows.push(...(await measure(cluster)));
  } finally {
    await cluster.stop();
    await removeContainers(BASELINE_LABEL);
  }
}

const { ServerVersion, CgroupVersion } = await docker.info();
console.log(
  `\n${cpus().length} CPUs (${cpus()[0].model}), Docker ${ServerVersion}, cgroup v${CgroupVersion}, Node ${process.versions.node}\n`,
);
sayTable(['WORK', 'CASULO', 'P99', 'BASELINE', 'P99', 'RATIO'], rows);
