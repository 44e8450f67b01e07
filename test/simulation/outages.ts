// What the faults have in common.

export function leader({ coordinators, database }) {
  return coordinators.find(({ process }) => process === database.holder?.process) ?? coordinators[0];
}

export function during({ chance, scheduler, faults }, cutOff, leastMs, mostMs) {
  const ms = chance.between(leastMs, mostMs);
  for (const host of cutOff)
    faults.disturbedUntil.set(host, Math.max(faults.undisturbedSince(host), scheduler.now + ms));
  return scheduler.sleep(ms);
}

export async function cut(world, host, directions, [leastMs, mostMs] = [200, 10_000], healsEarly = []) {
  const cuts = world.coordinators.flatMap(({ machine }) =>
    directions.map((way) => (way === 'up' ? { from: host.machine, to: machine } : { from: machine, to: host.machine })),
  );
  for (const each of cuts) world.network.cuts.add(each);
  await Promise.race([during(world, [host], leastMs, mostMs), ...healsEarly]);
  for (const each of cuts) world.network.cuts.delete(each);
}
