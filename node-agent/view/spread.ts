// Many programs count the CPUs that they may run on, and know nothing of a quota. So each computer is kept to as many
// as its size has, and moved to others when its own are crowded.

/** A computer moves only to a CPU that is less crowded by this much. */
const STICKINESS = 0.3;
/** So that idle computers spread out too. */
const LEAST_WEIGHT = 0.02;
const SATURATED = 0.9;
const WORKING = 0.1;

export interface Runner {
  count: number;
  /** Where it runs now. Empty for a new one. */
  cpus: number[];
  /** How many CPUs' worth it uses. */
  load: number;
}

/** The CPUs for each, in order. `busy` has the share of time that each CPU of the host was at work, for whomever. */
export function spread(runners: Runner[], busy: Map<number, number>): number[][] {
  const shareOf = ({ load, cpus }: Runner): number => load / Math.max(1, cpus.length);
  // On a saturated CPU, what a computer gets is less than what it wants.
  const weightOf = (runner: Runner): number =>
    shareOf(runner) >= WORKING && runner.cpus.some((cpu) => (busy.get(cpu) ?? 0) >= SATURATED)
      ? 1
      : Math.max(LEAST_WEIGHT, shareOf(runner));
  const crowding = new Map(busy);
  const add = (cpus: number[], weight: number): void => {
    for (const cpu of cpus) if (busy.has(cpu)) crowding.set(cpu, Math.max(0, (crowding.get(cpu) ?? 0) + weight));
  };
  // What is left after this is the work of the host itself, and of other installations.
  for (const runner of runners) add(runner.cpus, -shareOf(runner));
  for (const runner of runners) add(runner.cpus, weightOf(runner));

  return runners.map((runner) => {
    const { cpus, count } = runner;
    if (cpus.length === Math.min(count, busy.size) && shareOf(runner) < WORKING / 2) return cpus;
    add(cpus, -weightOf(runner));
    const cost = (cpu: number): number => (crowding.get(cpu) ?? 0) - (cpus.includes(cpu) ? STICKINESS : 0);
    const chosen = [...busy.keys()].sort((a, b) => cost(a) - cost(b)).slice(0, count);
    add(chosen, weightOf(runner));
    return chosen.sort((a, b) => a - b);
  });
}
