// What the benchmarks of checkpoints and of saves share.
import assert from 'node:assert';
import { median, row, toFirstOutput } from './measure.js';

/** 50,000 files hold 1 GiB. */
export const fill = () => `python3 -c "
import os
for n in range(50_000):
    if n % 100 == 0: os.makedirs(f'w/{n // 100}')
    with open(f'w/{n // 100}/{n}', 'wb') as file: file.write(os.urandom(21475))" && sync -f w`;

export const asLong = (work, times) =>
  row(work, times).with(-1, `${(median(times.casulo) / median(times.docker)).toPrecision(3)}× as long`);

export async function several(count, measure) {
  const times = [];
  while (times.length < count) times.push(await measure());
  return times;
}

export function benchOn(cluster) {
  const { casulo, api } = cluster;
  const exec = async (where, line) => assert.equal((await where.exec(line)).exitCode, 0, line);
  const turn = (conversation, line) => casulo.turn(conversation, async (turn) => (await exec(turn, line), turn));
  return {
    exec,
    turn,
    /** Resolves once the computer's checkpoints are all on disk. */
    settled: (computerId) => api.checkpoints.listHistory({ computerId, pageSize: 1 }),
    /** `first` is part of the time. The computer is discarded unless it is to be kept. */
    async toOutput(conversation, first = async () => {}, keep = false) {
      let computerId;
      const ms = await toFirstOutput(async (onStdout) => {
        await first();
        await casulo.turn(conversation, (turn) => ((computerId = turn.computerId), turn.exec('echo hi', { onStdout })));
      });
      if (!keep) await api.computers.discardComputer({ computerId });
      return ms;
    },
  };
}
