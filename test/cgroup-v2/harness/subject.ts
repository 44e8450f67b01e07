import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { after, describe, test } from 'node:test';
import { readUntil, until as untilWithin } from '../../harness/wait.js';
import { Installation, WAIT_MS } from './installation.js';
import { machineIsRight } from './machine.js';

export const MIB = 2 ** 20;
export const HOG = `python3 -c "b'x' * (700 << 20)"`;

const CHECK_MS = 1_200_000;

export const until = (what, probe) => untilWithin(what, probe, WAIT_MS);
export const run = (program, ...args) => execFileSync(program, args, { encoding: 'utf8', timeout: WAIT_MS });

/** Starts a process whose state is only in memory. Returns a function that asks it for its next number, from 1 up. */
export async function startCounter(turn) {
  const loop = 'mkfifo ask answer; echo ready; for ((n = 1; ; n++)); do read -r <ask; echo $n >answer; done';
  const counter = await turn.spawn(loop, { background: true });
  await readUntil(counter, 'ready');
  counter.detach();
  return async (workspace) => Number((await workspace.exec('echo >ask; cat answer', { timeoutMs: WAIT_MS })).stdout);
}

/**
 * Checks that share a `casulo up` with these flags. It is started by the first of them that runs, so a subject that is
 * filtered out costs nothing. `prepare` runs before that.
 */
export function subject(name, { prepare, ...settings }, define) {
  describe(name, () => {
    const installation = new Installation(settings);
    after(() => installation.remove());
    define((title, work) =>
      test(`${name}: ${title}`, { timeout: CHECK_MS }, async () => {
        assert.ok(machineIsRight, 'this is not the machine that the checks are for');
        if (!installation.program) await prepare?.(installation);
        if (!installation.program?.running) await installation.up();
        try {
          await work(installation);
        } finally {
          if (installation.program.running) await installation.discardAll();
        }
        assert.deepEqual(installation.takeFaults(), []);
      }));
  });
}
