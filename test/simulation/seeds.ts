// SEED=123 runs that seed alone and prints its trace. SEEDS=5000 runs more than the usual number, from FIRST_SEED on.
import { afterAll, afterEach, beforeAll, vi } from 'vitest';
import { simulate } from './world.js';

export const USUAL_SEEDS = 250;
export const { SEED, SEEDS = USUAL_SEEDS, FIRST_SEED = 1 } = process.env;
export const seeds = SEED
  ? [Number(SEED)]
  : Array.from({ length: Number(SEEDS) }, (_, index) => index + Number(FIRST_SEED));
export const timeout = 120_000 + seeds.length * 2000;

/** Lets vitest hear from its worker between two seeds. */
export async function run(seed, shapes?) {
  await new Promise(setImmediate);
  return simulate(seed, shapes);
}

// Every abort and refusal makes an error, whose stack costs more than the rest of it.
const { stackTraceLimit } = Error;
beforeAll(() => void (Error.stackTraceLimit = SEED ? stackTraceLimit : 0));
afterAll(() => void (Error.stackTraceLimit = stackTraceLimit));
afterEach(() => vi.restoreAllMocks());
