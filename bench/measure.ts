import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';

const SETTLE_MS = 30;

export const quantile = (values, share) =>
  values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))];

export async function timed(work) {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}

/** The mean of so many calls, one after the other, for work too short to time alone. */
export async function timedEach(calls, work) {
  const ms = await timed(async () => {
    for (let count = 0; count < calls; count++) await work();
  });
  return ms / calls;
}

/** Both go on tidying up after they have answered, which must not be counted against the other. */
async function alone(measure, restMs) {
  await sleep(restMs);
  return measure();
}

/** Takes turns between the two, so that whatever else the machine does falls on both alike. Each returns milliseconds. */
export async function sideBySide({ rounds, warmUp = 1, restMs = SETTLE_MS }, casulo, docker) {
  const times = { casulo: [], docker: [] };
  for (let round = -warmUp; round < rounds; round++) {
    const [ours, theirs] = [await alone(casulo, restMs), await alone(docker, restMs)];
    if (round < 0) continue;
    times.casulo.push(ours);
    times.docker.push(theirs);
  }
  return times;
}

/** Milliseconds until the work first calls back, though it is awaited to its end. */
export async function toFirstOutput(work) {
  const startedAt = performance.now();
  let firstAt;
  await work(() => void (firstAt ??= performance.now()));
  assert(firstAt, 'the command printed nothing');
  return firstAt - startedAt;
}

export const median = (values) => quantile(values, 0.5);

/** A row of the table. For a rate, the 99th percentile is of the slowest. */
export function row(work, { casulo, docker }, show = (ms) => `${ms.toFixed(1)} ms`) {
  const figures = [casulo, docker].flatMap((times) => [0.5, 0.99].map((share) => show(quantile(times, share))));
  return [work, ...figures, `${(median(docker) / median(casulo)).toFixed(2)}× as fast`];
}

/** Does the work for each number below `count`, so many at a time. */
export async function atOnce(count, width, work) {
  let next = 0;
  const worker = async () => {
    while (next < count) await work(next++);
  };
  await Promise.all(Array.from({ length: width }, worker));
}
