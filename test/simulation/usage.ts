// What must hold of the sums of usage, whatever has crashed or been erased.
import { receiptOf } from '../../coordinator/computers/bill.js';
import { storedOf } from './quotas.js';

/** Sums of fractions differ by their order. */
export const ROUNDING = 1e-6;
const ANYWHERE = new URL('http://simulated');

/** Some computers still run, so each sum must lie between what the rows had before it was asked for, and after. */
export async function checkUsage(world) {
  const { caller, database, erasures } = world;
  const stored = new Sums();
  for (const row of database.computers.values()) stored.add(row.tenant, { bytes: storedOf(row) });
  for (const { tenant, stored_bytes: bytes } of database.all('SELECT * FROM accounts'))
    stored.add(tenant, { bytes: -bytes });
  for (const [what, bytes] of stored) world.check(bytes === 0, 'usage', `the accounts lack ${bytes} stored ${what}`);

  // What a clock that was ahead has dated is in no period until then.
  const [{ latest }] = database.all('SELECT max(at + span_ms) AS latest FROM usage');
  if (world.truth.jumpedMs > 0)
    world.advanceClocks(Math.max(latest ?? 0, ...world.hosts.map(({ process }) => process.clock.now())));
  const [least, erased] = [sumsOfRows(world), erasures.count];
  const { sums, refusal } = await caller.ask(
    'usage',
    'sumUsage',
    { allTenants: true, groupBy: ['tenant', 'label:kind'] },
    30_000,
  );
  if (erasures.count !== erased) return;
  if (refusal) return world.check(false, 'usage', `the sums are refused as ${refusal}`);
  const [told, most] = [new Sums(), sumsOfRows(world)];
  for (const { group, turns, turnSeconds, turnCpuSeconds, turnGbSeconds, outsideSeconds, outsideCpuSeconds } of sums) {
    told.add(group[0], { seconds: turnSeconds + outsideSeconds, cpuSeconds: turnCpuSeconds + outsideCpuSeconds });
    told.add(group, { turns, turnSeconds, turnCpuSeconds, turnGbSeconds });
  }
  const open = [...database.turns.values()].some((turn) => !receiptOf(turn, ANYWHERE));
  for (const what of open ? [] : new Set([...told.keys(), ...most.keys()])) {
    const [low = 0, sum = 0, high = 0] = [least, told, most].map((sums) => sums.get(what));
    const holds = sum >= low - ROUNDING && sum <= high + ROUNDING;
    world.check(holds, 'usage', `the ${what} add up to ${sum}, and the rows have from ${low} to ${high}`);
  }
  if (!open) world.reached.add('usage added up');
}

/** A node agent that was restarted during a boot does not know how long that took. A warm one ran for nobody. */
export function checkFirstBoot(world, { id, nodeId }) {
  const host = world.host(nodeId);
  const { guest, warm } = host?.docker.containers.get(id) ?? {};
  if (!guest || warm || world.faults.undisturbedSince(host) > 0) return;
  world.check(host.store.recordOf(id).runningMs > 0, 'usage', `the boot of ${id} is not in its running time`);
  world.reached.add('boot counted');
}

function sumsOfRows({ database, erasures }) {
  const sums = new Sums();
  for (const row of database.computers.values())
    sums.add(erasures.payerOf(row), { seconds: row.runningSeconds, cpuSeconds: row.cpuSeconds });
  for (const turn of [...database.turns.values(), ...database.replacedTurns]) {
    const computer = database.computers.get(turn.computerId);
    const { sizes = [], cpuSeconds = 0, gbSeconds = 0 } = receiptOf(turn, ANYWHERE) ?? {};
    const turnSeconds = sizes.reduce((total, { seconds }) => total + seconds, 0);
    const group = [erasures.payerOf(computer), (!erasures.took(computer) && turn.labels?.kind) || ''];
    sums.add(group, { turns: 1, turnSeconds, turnCpuSeconds: cpuSeconds, turnGbSeconds: gbSeconds });
  }
  return sums;
}

class Sums extends Map {
  add(group, amounts) {
    for (const [name, amount] of Object.entries(amounts)) {
      const key = `${name} of "${group}"`;
      this.set(key, (this.get(key) ?? 0) + amount);
    }
  }
}
