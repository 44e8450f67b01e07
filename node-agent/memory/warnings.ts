/** Each warns once on the way up, and again only after memory has fallen well below it. */
const THRESHOLD_PERCENTS = [80, 95];
const REARM_BELOW_PERCENT = 10;

export interface Climb {
  /** The highest threshold that has warned and is not yet armed again. 0: none. */
  warnedPercent: number;
  /** The thresholds to warn of now, lowest first. */
  crossed: number[];
}

export function climb(warnedPercent: number, usedBytes: number, limitBytes: number): Climb {
  const percent = (100 * usedBytes) / limitBytes;
  const standing = THRESHOLD_PERCENTS.filter((each) => each <= warnedPercent && percent >= each - REARM_BELOW_PERCENT);
  const crossed = THRESHOLD_PERCENTS.filter((each) => each > warnedPercent && percent >= each);
  return { warnedPercent: Math.max(0, ...standing, ...crossed), crossed };
}

const FASTEST_BYTES_PER_MS = 4 * 1024 * 1024;
/** The soonest is a little under the node agent's tick, so that it means every tick. */
const SAMPLE_MS = { soonest: 40, working: 240, resting: 1000 };
const RESTING_FACTOR = 12;

/** A working computer is sampled again before it could reach the first threshold, and a resting one less often. */
export function nextSampleInMs(usedBytes: number, limitBytes: number, working: boolean): number {
  const headroomBytes = (limitBytes * Math.min(...THRESHOLD_PERCENTS)) / 100 - usedBytes;
  const ms = Math.max(SAMPLE_MS.soonest, headroomBytes / FASTEST_BYTES_PER_MS);
  return working ? Math.min(SAMPLE_MS.working, ms) : Math.min(SAMPLE_MS.resting, ms * RESTING_FACTOR);
}
