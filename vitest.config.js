import { defineConfig } from 'vitest/config';

/** These check timers against the clock, and would be starved by the others. */
const PUNCTUAL = ['turns', 'renewal', 'lifecycle', 'memory'].map((name) => `test/${name}.test.ts`);
/** This takes only the CPU that those leave idle. */
const SIMULATION = ['test/simulation/*.test.ts'];
const RULES = '{cli,client,coordinator,gateway,images,node-agent,shared}/**/*.test.ts';
/** These sit beside their code too, but need root, a database server or the host's tools. */
const NOT_QUICK = [
  'coordinator/store/store.test.ts',
  'node-agent/disks/{blocks,layer}.test.ts',
  'node-agent/**/*.root.test.ts',
];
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
      project('rules', 1, { include: [RULES], exclude: NOT_QUICK }),
      project('main', 1, { include: ['test/**/*.test.ts', ...NOT_QUICK], exclude: [...PUNCTUAL, ...SIMULATION] }),
      // Two workers for the simulation's two long files, and two for the others.
      project('patient', 2, { maxWorkers: 4, include: SIMULATION, setupFiles: [SEED, 'test/harness/patient.ts'] }),
      project('punctual', 2, { maxWorkers: 4, include: PUNCTUAL }),
    ],
  },
});
