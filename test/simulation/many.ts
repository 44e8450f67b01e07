// For scripts/simulate: runs every STEP-th seed from FIRST to LAST, and prints those that fail.
import { simulate } from './world.js';

const [first, last, step] = process.argv.slice(2).map(Number);
// Every abort and refusal makes an error, whose stack costs more than the rest of it.
Error.stackTraceLimit = 0;
for (let seed = first; seed <= last; seed += step) {
  const { violation } = await simulate(seed);
  console.log(
    violation ? `FAILED ${violation.split('\n')[0]}. Replay: SEED=${seed} scripts/test simulation` : 'passed',
  );
  await new Promise(setImmediate);
}
