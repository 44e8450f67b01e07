import { setTimeout as sleep } from 'node:timers/promises';

const SETTLE_MS = 30;

export const quantile = (values, share) =>
  values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))];

export async function timed(work) {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}

/** Both go on tidying up after they have answered, which must not be counted against the other. */
async function alone(measure) {
  await sleep(SETTLE_MS);
  return measure();
}

/** Takes turns between the two, so that whatever else the machine does falls on both alike. Each returns milliseconds. */
export async function sideBySide({ rounds, warmUp = 1 }, casulo, docker) {
  const times = { casulo: [], docker: [] };
  for (let round = -warmUp; round < rounds; round++) {
    const [ours, theirs] = [await alone(casulo), await alone(docker)];
    if (round < 0) continue;
    times.casulo.push(ours);
    times.docker.push(theirs);
  }
  return times;
}
