// The pool's guard is a process of its own, since computers write on while the node agent is dead. It ends, and unmounts
// the pool, once the node agent is gone and no disk is in use. Arguments: the pool's folder, the node's lease, and the
// pool's file if it has one.
import { writeFileSync } from 'node:fs';
import { constants, setPriority } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createLog } from '../../shared/log.js';
import { read, unlessGone } from '../cgroups/files.js';
import { Guard } from './guard.js';
import { GUARD_PID } from './layout.js';
import { unmountPoolFile } from './pool-file.js';
import { attachments, guardOf } from './space.js';

const RETRY_MS = 100;
const ALONE_LOOK_MS = 250;

const [folder = '', leaseFile = '', file] = process.argv.slice(2);
const log = createLog('info');
const guard = new Guard({ folder, file }, leaseFile, log);
const state = { alone: false, replaced: false, checkedAt: 0 };

process.on('SIGTERM', () => (state.replaced = true));
process.stdin.on('close', () => (state.alone = true)).resume();
for (const favour of [
  () => setPriority(constants.priority.PRIORITY_HIGHEST),
  () => writeFileSync('/proc/self/oom_score_adj', '-1000'),
]) {
  try {
    favour();
  } catch {
    // Where root may not do this, the margins have to be enough.
  }
}

const earlier = guardOf(folder);
writeFileSync(join(folder, GUARD_PID), `${process.pid}`);
guard.begin();
if (earlier && earlier !== process.pid) unlessGone(() => process.kill(earlier));
// The node agent may be dead by now.
process.stdout.on('error', () => undefined).write('\n');

async function finished(): Promise<boolean> {
  if (state.replaced) return true;
  if (!state.alone || performance.now() - state.checkedAt < ALONE_LOOK_MS) return false;
  state.checkedAt = performance.now();
  if (attachments(folder).length > 0) return false;
  await guard.end();
  // This fails if a new node agent has come, whose guard then replaces this one.
  return (
    !file ||
    !read(join(folder, GUARD_PID)) ||
    unmountPoolFile(folder).then(
      () => true,
      () => false,
    )
  );
}

for (let lastError = ''; ;) {
  try {
    if (await finished()) break;
    await sleep(Math.min(guard.look(), state.alone ? ALONE_LOOK_MS : Infinity));
  } catch (error) {
    if (lastError !== (lastError = String(error))) log.error({ err: error }, 'a look at the pool failed');
    await sleep(RETRY_MS);
  }
}
await guard.end();
process.exit();
