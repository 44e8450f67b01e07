// Which of a computer's turns its present files come from, after any undos and restores.
import type { Restore, TurnHistory } from '../shared/api.js';

const timeOf = (time: Date | undefined): number => time?.getTime() ?? 0;

/**
 * The turns that have not been undone, newest first. Both arguments are newest first too. It ends with a restore
 * if that brought files which no earlier turn of this computer is known to have led to.
 */
export async function* lineage(
  turns: AsyncIterable<TurnHistory> | Iterable<TurnHistory>,
  restores: Restore[],
): AsyncGenerator<{ entry: TurnHistory } | { restore: Restore }> {
  let next = 0;
  /** The restore that was passed, while the place that it went back to is still ahead. */
  let jump: Restore | undefined;
  const passRestoresSince = (time: number): void => {
    for (let restore; (restore = restores[next]) && timeOf(restore.time) > time; next++) {
      if (!jump) jump = restore;
      else if (jump.checkpoint?.beforeRestore === restore.id) jump = undefined;
    }
  };
  for await (const entry of turns) {
    passRestoresSince(timeOf(entry.turn?.beginTime));
    if (jump?.checkpoint?.name) break;
    if (jump?.checkpoint?.afterTurn === entry.turn?.id) jump = undefined;
    if (!jump) yield { entry };
    else if (jump.checkpoint?.beforeTurn === entry.turn?.id) jump = undefined;
  }
  passRestoresSince(-Infinity);
  if (jump) yield { restore: jump };
}
