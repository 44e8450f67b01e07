import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['{cli,client,coordinator,images,node-agent,shared,test}/**/*.test.ts'],
    setupFiles: ['test/harness/seed.ts'],
    // The timers in the end-to-end tests are short, and files side by side would starve each other.
    fileParallelism: false,
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
});
