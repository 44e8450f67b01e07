import { setTimeout as sleep } from 'node:timers/promises';
import { atOnce, timed } from '../measure.js';
import { Backend } from './backend.js';
import { cpuSecondsOf, startInstallation } from './installation.js';
import { BUSY_PER_NODE, IDLE_TIMEOUT_MS, LEAST_RENEWALS } from './load.js';
import { SimulatedNode } from './node.js';

const JOINS_AT_ONCE = 8;
const BEGINS_AT_ONCE = 64;
const POLL_MS = 1000;

/** Brings a new coordinator up to the load of so many nodes, holds it there, and returns what was measured. */
export async function run(nodeCount) {
  const nodes = Array.from({ length: nodeCount }, () => new SimulatedNode());
  const cluster = await startInstallation(nodes);
  const backend = new Backend(cluster.api);
  try {
    await step(`Joining ${nodeCount} nodes`, nodeCount, JOINS_AT_ONCE, (index) =>
      nodes[index].join(cluster.nodeAddress, cluster.ticket),
    );
    const turns = nodeCount * BUSY_PER_NODE;
    await step(`Beginning ${turns} turns`, turns, BEGINS_AT_ONCE, (index) => backend.beginTurn(`busy-${index}`));
    const busy = nodes.flatMap((node) => [...node.computers.values()]).filter((computer) => computer.running);
    const steady = await holdSteady(cluster.coordinator, backend, busy);
    const census = await backend.census();
    const lists = await backend.timeLists();
    for (const computer of busy) computer.noteMargin();
    return {
      nodes: nodeCount,
      ...census,
      ...steady,
      ...lists,
      peakBytes: cluster.coordinator.peakBytes,
      fewestRenewals: least(busy.map(({ renewals }) => renewals)),
      missed: busy.filter(({ leastMarginMs }) => leastMarginMs <= 0).length,
      leastMarginMs: least(busy.map(({ leastMarginMs }) => leastMarginMs)),
      reconnections: nodes.reduce((sum, { connections }) => sum + connections - 1, 0),
      failedSignals: backend.failedSignals,
      faults: cluster.faults,
    };
  } finally {
    backend.stop();
    await Promise.all(nodes.map((node) => node.stop()));
    await cluster.stop();
  }
}

/** Lasts an idle timeout, and on until every busy computer has had its renewals or should have. */
async function holdSteady(coordinator, backend, busy) {
  console.error('Holding the load');
  const [startedAt, cpuSeconds, signals] = [performance.now(), cpuSecondsOf(coordinator), backend.signals];
  const elapsedMs = () => performance.now() - startedAt;
  const waiting = () => busy.some(({ renewals }) => renewals < LEAST_RENEWALS);
  await sleep(IDLE_TIMEOUT_MS);
  while (waiting() && elapsedMs() < LEAST_RENEWALS * IDLE_TIMEOUT_MS) await sleep(POLL_MS);
  const seconds = elapsedMs() / 1000;
  return {
    seconds,
    cores: (cpuSecondsOf(coordinator) - cpuSeconds) / seconds,
    signalsPerSecond: (backend.signals - signals) / seconds,
  };
}

async function step(title, count, width, work) {
  const ms = await timed(() => atOnce(count, width, work));
  console.error(`${title} took ${(ms / 1000).toFixed(1)} s`);
}

const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
