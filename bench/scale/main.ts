// Measures one coordinator under a fleet of simulated nodes, and under a tenth of it.
// An argument gives another number of nodes.
import assert from 'node:assert';
import { sayTable } from '../../cli/output.js';
import { GIB, MIB } from '../../shared/units.js';
import * as load from './load.js';
import { run } from './run.js';

const MOST_GROWTH = 12;

const nodes = Number(process.argv[2] ?? load.FULL_NODES);
assert(nodes > 0 && nodes % 10 === 0, 'the number of nodes must be a multiple of 10');
const tenth = await run(nodes / 10);
const full = await run(nodes);

const growth = (key) => full[key] / tenth[key];
const row = (title, key, show = String) => [title, show(tenth[key]), show(full[key]), ''];
const growing = (title, key, show) => row(title, key, show).with(-1, `${growth(key).toFixed(1)}x`);
sayTable(
  ['', 'A TENTH', 'FULL', 'RATIO'],
  [
    growing('Nodes', 'nodes'),
    growing('Computers', 'computers'),
    growing('Busy', 'busy'),
    growing('Signals a second', 'signalsPerSecond', (rate) => rate.toFixed(0)),
    growing('CPU, of one core', 'cores', (cores) => `${(cores * 100).toFixed(1)}%`),
    growing('Peak memory', 'peakBytes', (bytes) => `${(bytes / MIB).toFixed(0)} MiB`),
    growing("The console's list", 'pageMs', (ms) => `${ms.toFixed(0)} ms`),
    growing('Its slowest search', 'searchMs', (ms) => `${ms.toFixed(0)} ms`),
    row('Steady window', 'seconds', (seconds) => `${seconds.toFixed(0)} s`),
    row('Fewest renewals', 'fewestRenewals'),
    row('Missed renewals', 'missed'),
    row('Least margin', 'leastMarginMs', (ms) => `${(ms / 1000).toFixed(1)} s`),
    row('Reconnections', 'reconnections'),
  ],
);
console.log(
  `\nThe idle timeout is ${load.IDLE_TIMEOUT_MS / 1000} s and the renewal interval ${load.RENEWAL_INTERVAL_MS / 1000} s, ` +
    `a harder load than the defaults, at a renewal capacity of ${load.RENEWAL_CAPACITY}.\n` +
    'Signals and heartbeats come at their default rates. Idle computers are seeded; busy ones are made through the API.',
);

const runs = [tenth, full];
const carried = ({ nodes, computers, busy, failedSignals }) =>
  computers === nodes * (load.BUSY_PER_NODE + load.IDLE_PER_NODE) &&
  busy === nodes * load.BUSY_PER_NODE &&
  failedSignals === 0;
const targets = {
  'every computer kept, and every turn busy to the end': runs.every(carried),
  'no missed renewal': runs.every(({ missed, fewestRenewals }) => !missed && fewestRenewals >= load.LEAST_RENEWALS),
  'no error in the log': runs.every(({ faults }) => faults.length === 0),
  'under 2 GiB': full.peakBytes < 2 * GIB,
  'at most 60% of a core': full.cores <= 0.6,
  [`CPU grows at most ${MOST_GROWTH} times`]: growth('cores') <= MOST_GROWTH,
  [`memory grows at most ${MOST_GROWTH} times`]: growth('peakBytes') <= MOST_GROWTH,
};
for (const fault of runs.flatMap(({ faults }) => faults).slice(0, 5)) console.error(fault);
for (const [target, met] of Object.entries(targets)) {
  if (met) continue;
  console.error(`Target missed: ${target}`);
  process.exitCode = 1;
}
