import assert from 'node:assert';
import * as baseline from './baseline.js';
import { median, row, sideBySide, timed } from './measure.js';

/** Each ends with its data on disk, so that neither side is measured by how much it could leave in memory. */
const WORK = {
  'Writing 256 MiB': 'dd if=/dev/zero of=w/big bs=1M count=256 conv=fsync status=none',
  'Writing 20,000 small files': `python3 -c "
import os
for n in range(20000):
    if n % 100 == 0: os.mkdir(f'w/{n // 100}')
    with open(f'w/{n // 100}/{n}', 'wb') as file: file.write(b'x' * 3000)" && sync -f w`,
  '1,000 synchronous writes of 4 KiB': 'dd if=/dev/zero of=w/log bs=4k count=1000 oflag=dsync status=none',
};
const CLEAN = 'rm -rf w; mkdir w; sync -f .; sleep 1';

export async function writes(cluster) {
  const [turn, container] = [await cluster.casulo.beginTurn(cluster.conversation()), await baseline.startContainer()];
  const ours = async (line) => assert.equal((await turn.exec(line)).exitCode, 0);
  const theirs = async (line) => assert((await baseline.exec(container, `{ ${line}; } 2>/dev/null && echo`)) > 0);
  const rows = [];
  for (const [work, line] of Object.entries(WORK)) {
    // What it takes to run any command is left out, which would count against Docker.
    const measure = (run) => async () => {
      await run(CLEAN);
      const emptyMs = await timed(() => run('true'));
      return (await timed(() => run(line))) - emptyMs;
    };
    const times = await sideBySide({ rounds: 9 }, measure(ours), measure(theirs));
    rows.push(row(work, times).with(-1, `${(median(times.casulo) / median(times.docker)).toFixed(2)}× as long`));
  }
  return rows;
}
