import { defineConfig } from 'vitest/config';

/** These check timers against the clock, and would be starved by the others. */
const PUNCTUAL = ['turns', 'renewal', 'lifecycle', 'memory'].map((name) => `test/${name}.test.ts`);
/** This takes only the CPU that those leave idle. */
const SIMULATION = ['test/simulation/*.test.ts'];
const SEED = 'test/harness/seed.ts';

const project = (name, groupOrder, own) => ({
  test: {
    name,
    sequence: { groupOrder },
    maxWorkers: 3,
    setupFiles: [SEED],
    testTimeout: 180_000,
    hookTimeout: 120_000,
    ...own,
  },
});

export default defineConfig({
  test: {
    projects: [
      project('main', 1, {
        include: ['{cli,client,coordinator,images,node-agent,shared,test}/**/*.test.ts'],
        exclude: [...PUNCTUAL, ...SIMULATION],
      }),
      project('patient', 2, { include: SIMULATION, setupFiles: [SEED, 'test/harness/patient.ts'] }),
      project('punctual', 2, { include: PUNCTUAL }),
    ],
  },
});
