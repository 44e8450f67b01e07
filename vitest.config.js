import { defineConfig } from 'vitest/config';

/** These check timers against the clock, and would be starved by the others. */
const PUNCTUAL = ['turns', 'renewal', 'lifecycle', 'memory'].map((name) => `test/${name}.test.ts`);
const common = { setupFiles: ['test/harness/seed.ts'], testTimeout: 180_000, hookTimeout: 120_000 };

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          ...common,
          name: 'main',
          include: ['{cli,client,coordinator,images,node-agent,shared,test}/**/*.test.ts'],
          exclude: PUNCTUAL,
          maxWorkers: 3,
          sequence: { groupOrder: 1 },
        },
      },
      { test: { ...common, name: 'punctual', include: PUNCTUAL, maxWorkers: 2, sequence: { groupOrder: 2 } } },
    ],
  },
});
