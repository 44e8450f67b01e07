import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cause } from 'casulo';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Fleet } from '../harness/fleet.js';
import { MIB, useCluster } from '../harness/use-cluster.js';
import { until } from '../harness/wait.js';
import { faultsOf, handOver } from './faults.js';
import { converse } from './work.js';

const MINUTES = Number(process.env.SOAK_MINUTES ?? 10);
const SEED = Number(process.env.SEED ?? 1);
const CONVERSATIONS = 8;
/** A daemon's resident memory may end this much above where it was once warm. */
const FLAT = 1.2;

let fleet;
const timers = {
  idleTimeout: '40s',
  renewalInterval: '1s',
  stopAfter: '60s',
  discardAfter: '3m',
  signalTimeout: '30s',
  nodeTimeout: '40s',
};
useCluster(
  { ...timers, nodes: [1, 2, 3].map(() => ({ nodeMemory: '16gb', warm: 1 })) },
  (started) => (fleet = started),
  Fleet,
);

function picker(seed) {
  const numbers = fc.sample(fc.noBias(fc.nat()), { seed, numRuns: 20_000 });
  return (choices) => choices[numbers[numbers.push(numbers.shift()) - 1] % choices.length];
}

const residentMib = ({ child }) =>
  (Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, 'utf8'))[1]) * 1024) / MIB;
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

test(`${MINUTES} minutes of work and faults, with seed ${SEED}`, async () => {
  const startedAt = performance.now();
  const progress = () => (performance.now() - startedAt) / (MINUTES * 60_000);
  const [turns, failures, samples, struck] = [[], [], [], {}];
  const going = () => progress() < 1 && failures.length === 0;
  await fleet.api.agents.putAgent({ agent: { id: 'small', size: '1cpu-512mb' } });
  const workers = Array.from({ length: CONVERSATIONS }, (_, at) =>
    converse(fleet, 'small', picker(SEED * 100 + at), going, turns).catch((error) => failures.push(error)),
  );

  // Coordinators are restarted only in the first fifth, so that their memory can be watched through the rest.
  const sampling = setInterval(() => {
    if (progress() < 0.4) return;
    // The active one holds far more than the standby, and faults make them swap roles. So like is compared with like.
    const coordinators = fleet.coordinators.map(({ program }) => residentMib(program));
    samples.push({
      'larger coordinator': Math.max(...coordinators),
      'smaller coordinator': Math.min(...coordinators),
      'node agent': residentMib(fleet.hosts[0].agent),
    });
  }, 1000);
  const pick = picker(SEED);
  // A standby grows when it first becomes active, so each has its turn before memory is watched.
  const handovers = [0.2, 0.3];
  for (let deck = []; going(); await sleep(pick([2000, 5000, 8000]))) {
    if (progress() >= handovers[0] && handovers.shift()) await handOver(fleet);
    const faults = faultsOf(fleet, pick, progress() < 0.2);
    deck = deck.filter((name) => name in faults);
    if (deck.length === 0) deck = Object.keys(faults);
    const name = progress() < 0.05 ? 'restart the active coordinator' : deck.splice(deck.indexOf(pick(deck)), 1)[0];
    console.log(`${new Date().toISOString()} ${name}`);
    struck[name] = (struck[name] ?? 0) + 1;
    await faults[name]();
    await fleet.allReady();
  }
  await Promise.all(workers);
  clearInterval(sampling);
  if (failures.length > 0) throw failures[0];

  const ends = () =>
    fleet.events
      .filter(({ type }) => type === 'turn.ended')
      .map(({ data }) => `${data.turn.id} ${data.explanation.cause}`);
  await until('every event', () => ends().length >= turns.length);
  expect(ends().sort()).toEqual(turns.map((id) => `${id} ${Cause.COMPLETED}`).sort());
  for (const subject of new Set(fleet.events.map((event) => event.subject))) {
    expect(fleet.eventsOf(subject).map(({ data }) => data.sequence)).toEqual(
      fleet.eventsOf(subject).map((_, at) => at + 1),
    );
  }
  expect((await fleet.cli(['down'])).code).toBe(0);
  await until('all but the warm disks to go', async () => (await fleet.census()).found.length === fleet.hosts.length);
  for (const { agent } of fleet.hosts) await agent.stop();
  expect((await fleet.census()).found).toEqual([]);

  const count = (type) => fleet.events.filter((event) => event.type === type).length;
  console.log(
    `${turns.length} turns, none lost; ${count('computer.created')} computers, ${count('computer.moved')} moves, no disk left`,
  );
  console.table(struck);
  const third = Math.ceil(samples.length / 3);
  const memory = Object.keys(samples[0]).map((daemon) => {
    const [warmMib, endMib] = [samples.slice(0, third), samples.slice(-third)].map((part) =>
      Math.round(median(part.map((sample) => sample[daemon]))),
    );
    return { daemon, warmMib, endMib };
  });
  console.table(memory);
  expect(memory.filter(({ warmMib, endMib }) => endMib > FLAT * warmMib)).toEqual([]);
});
