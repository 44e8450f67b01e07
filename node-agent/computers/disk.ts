// How a computer comes by its disk. The caller holds the computer's queue.
import { ComputerState } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import type { Host } from '../host.js';
import type { Journal } from './journal.js';
import { labelOf } from './recovery.js';

/** A new computer gets an empty one, and a stopped one that version 0.1 made a copy of its files. Returns the disk's image. */
export async function ensureDisk(host: Host, journal: Journal, signal?: AbortSignal): Promise<string> {
  const { disks, engine, store, log } = host;
  const { id, size, terms, layer, state, image: known } = journal.record;
  if (state === ComputerState.DISCARDED) throw new CasuloError('COMPUTER_DISCARDED', "The computer's files are gone.");
  if (known) return known;
  if (state === ComputerState.STARTING) {
    const image = await disks.create(id, size, terms.diskBytes);
    journal.update({ image });
    return image;
  }
  await engine.kill(id);
  const image = await disks.migrate(id, layer, terms.diskBytes, signal);
  await disks.label(id, labelOf({ ...journal.record, image }));
  journal.update({ image, layer: undefined });
  store.flush();
  log.info({ computerId: id }, "a computer's files have moved from its container to a disk");
  await engine.remove(id);
  return image;
}
