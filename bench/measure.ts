export const quantile = (values, share) =>
  values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))];

export async function timed(work) {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}

/** Takes turns between the two, so that whatever else the machine does falls on both alike. Each returns milliseconds. */
export async function sideBySide({ rounds, warmUp = 1 }, casulo, docker) {
  const times = { casulo: [], docker: [] };
  for (let round = -warmUp; round < rounds; round++) {
    const [ours, theirs] = [await casulo(), await docker()];
    if (round < 0) continue;
    times.casulo.push(ours);
    times.docker.push(theirs);
  }
  return times;
}
