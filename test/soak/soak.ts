import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cause } from 'casulo';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Fleet } from '../harness/fleet.js';
import { MIB, useCluster } from '../harness/use-cluster.js';
import { collect, until } from '../harness/wait.js';
import { CgroupCounts } from './cgroups.js';
import { Ledger } from './conversation.js';
import { destroyHost, DURING_A_LOSS, faultsOf } from './faults.js';
import { converse } from './work.js';

const MINUTES = Number(process.env.SOAK_MINUTES ?? 10);
const SEED = Number(process.env.SEED ?? 1);
const CONVERSATIONS = 8;
/** A daemon's resident memory may end this much above where it was once warm. */
const FLAT = 1.2;
/** Usage may differ by this share from what the cgroups counted. */
const USAGE_ERROR = 0.02;

let fleet;
const timers = {
  idleTimeout: '40s',
  renewalInterval: '1s',
  stopAfter: '60s',
  archiveAfter: '2m',
  discardAfter: '4m',
  signalTimeout: '30s',
  nodeTimeout: '40s',
  restoreAfter: '80s',
  saveInterval: '10s',
};
useCluster(
  { ...timers, store: true, nodes: [1, 2, 3].map(() => ({ nodeMemory: '16gb', warm: 1 })) },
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
  const [ledger, failures, samples, struck] = [new Ledger(), [], [], {}];
  const cgroups = new CgroupCounts(fleet);
  const credentials = { KEY: { value: 'not-for-the-computer', hosts: ['api.test'] } };
  await fleet.api.agents.putAgent({ agent: { id: 'small', size: '1cpu-512mb', network: ['ask'], credentials } });
  // The first save uploads the image, which may take longer than the others' files are kept.
  const first = await fleet.casulo.beginTurn({
    ...(await fleet.conversationOf({ keepFiles: 'forever' })),
    waitForSave: true,
  });
  ledger.turns.push(first.id);
  await first.end();

  const startedAt = performance.now();
  const progress = () => (performance.now() - startedAt) / (MINUTES * 60_000);
  const going = () => progress() < 1 && failures.length === 0;
  const workers = Array.from({ length: CONVERSATIONS }, (_, at) =>
    converse(fleet, picker(SEED * 100 + at), going, ledger).catch((error) => failures.push(error)),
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
  const losses = [0.35, 0.7];
  // These leave the deck early, and might never be drawn.
  const openers = ['restart the active coordinator', 'restart PostgreSQL', 'freeze the active coordinator'];
  let loss;
  const note = (name) => {
    console.log(`${new Date().toISOString()} ${name}`);
    struck[name] = (struck[name] ?? 0) + 1;
  };
  for (let deck = []; going(); await sleep(pick([2000, 5000, 8000]))) {
    while (progress() >= handovers[0] && handovers.shift()) await fleet.handOver();
    if (!loss && progress() >= losses[0] && losses.shift()) {
      note('destroy a host');
      const { over } = await destroyHost(fleet, ledger);
      loss = over.catch((error) => failures.push(error)).finally(() => (loss = undefined));
    }
    // One that has just been active takes minutes to shrink to a standby's size, which would look like growth at the end.
    const faults = faultsOf(fleet, ledger, pick, {
      restartsCoordinators: progress() < 0.2,
      swapsRoles: progress() < 0.6,
    });
    deck = deck.filter((name) => name in faults);
    if (deck.length === 0) deck = Object.keys(faults);
    const drawn = () => (loss ? pick(DURING_A_LOSS) : deck.splice(deck.indexOf(pick(deck)), 1)[0]);
    const name = openers.shift() ?? drawn();
    note(name);
    await faults[name]();
    await fleet.allReady();
  }
  if (failures.length === 0) await Promise.all([...workers, loss]);
  clearInterval(sampling);
  if (failures.length > 0) throw failures[0];

  const dataOf = (type) => fleet.events.filter((event) => event.type === type).map(({ data }) => data);
  const ends = () => dataOf('turn.ended').map(({ turn, explanation }) => [turn.id, explanation.cause]);
  const heard = (ids = new Set(ends().map(([id]) => id))) => ledger.turns.every((id) => ids.has(id));
  await until('every event', () => heard());
  const excused = ([id, cause]) => ledger.interrupted.has(id) && [Cause.COMPLETED, Cause.NODE_LOST].includes(cause);
  const completed = ledger.turns.filter((id) => !ledger.interrupted.has(id)).map((id) => [id, Cause.COMPLETED]);
  expect(
    ends()
      .filter((end) => !excused(end))
      .sort(),
  ).toEqual(completed.sort());
  expect(new Map(ends()).size).toBe(ends().length);
  const reportedSaved = new Set([
    ...ledger.saved,
    ...dataOf('computer.saved').map(({ computer }) => computer.save.turnId),
  ]);
  expect([...ledger.lost].filter((id) => reportedSaved.has(id))).toEqual([]);
  expect(ledger.restores, 'conversations that went on after their host was destroyed').toBeGreaterThan(0);
  for (const subject of new Set(fleet.events.map((event) => event.subject))) {
    expect(fleet.eventsOf(subject).map(({ data }) => data.sequence)).toEqual(
      fleet.eventsOf(subject).map((_, at) => at + 1),
    );
  }
  expect((await fleet.cli(['down'])).code).toBe(0);
  const createdAt = new Map(
    dataOf('computer.created').map(({ computer }) => [computer.id, computer.createTime.getTime()]),
  );
  const counted = cgroups.stop(createdAt);
  const [
    {
      sums: [usage],
    },
  ] = await collect(fleet.api.usage.sumUsage({}));
  const billed = {
    cpuSeconds: usage.turnCpuSeconds + usage.outsideCpuSeconds,
    seconds: usage.turnSeconds + usage.outsideSeconds,
  };
  console.table({ cgroups: counted, usage: billed });
  for (const part of Object.keys(counted))
    expect.soft(Math.abs(billed[part] / counted[part] - 1), part).toBeLessThan(USAGE_ERROR);
  const receipts = dataOf('turn.ended').map(({ turn }) => turn.receipt);
  expect.soft(usage.turns).toBe(receipts.length);
  expect.soft(usage.turnCpuSeconds).toBeCloseTo(
    receipts.reduce((sum, { cpuSeconds }) => sum + cpuSeconds, 0),
    3,
  );
  await until('all but the warm disks to go', async () => (await fleet.census()).found.length === fleet.hosts.length);
  const objects = () => fleet.store.list(`${fleet.installationId}/computers/`);
  await until('the sweep', async () => (await objects()).length === 0).catch(() => {});
  expect(await objects()).toEqual([]);
  for (const { agent } of fleet.hosts) await agent.stop();
  expect((await fleet.census()).found).toEqual([]);

  const count = (type) => dataOf(`computer.${type}`).length;
  console.log(
    `${ledger.turns.length} turns, ${ledger.lost.size} lost with their hosts and none of those reported saved; ` +
      `${count('created')} computers, ${count('saved')} saves, ${count('moved')} moves, ${count('archived')} archived, ` +
      `${ledger.restores} restored; no disk or object left`,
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
