import { ComputerState } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { isSaved } from '../saves/progress.js';
import type { Computer } from './computer.js';
import { discardedError } from './registry.js';
import type { Saver } from './saver.js';
import type { Workers } from './workers.js';

/**
 * Stops a computer, saves it, and takes it off its node. It is saved even if nothing has changed, since that checks that
 * the store still has all of it. Returns false if it is in use, and so stays.
 */
export async function archive(
  workers: Workers,
  saver: Saver,
  computer: Computer,
  stillWanted: () => boolean = () => true,
): Promise<boolean> {
  const archived = (): boolean => computer.row.state === ComputerState.ARCHIVED;
  const free = (): boolean => computer.free && stillWanted();
  const sealed = await workers.run(computer, async (worker) => {
    worker.awaitMove();
    if (computer.discarded) throw discardedError(computer.row);
    if (archived() || !free()) return false;
    saver.objects.requireWorking();
    await worker.releaseTurns();
    await worker.seal();
    return true;
  });
  if (!sealed) return archived();
  await saver.save(computer);
  await workers.run(computer, async (worker) => {
    // A Start that was given up on earlier may have landed since.
    await worker.refresh();
    if (computer.row.state !== ComputerState.STOPPED || computer.move || !isSaved(computer.row) || !free()) return;
    await worker.change((change) => change.archived());
    await worker.orLater(worker.dropSpares());
  });
  if (archived() || !free()) return archived();
  throw new CasuloError('UNAVAILABLE', 'The computer moved or changed while it was being archived. Try again.');
}

export function inUseError(): CasuloError {
  const message = 'The computer cannot be archived while a turn is open on it, or a call is using it. End that first.';
  return new CasuloError('TURN_IN_PROGRESS', message);
}
