import { inBatches } from '../../shared/batches.js';
import { hasReason } from '../../shared/errors.js';
import type { Context } from '../context.js';
import type { SweepRow } from '../store/rows.js';
import type { Sweep } from '../store/uses.js';
import { savePace } from '../timers.js';
import { leafOf } from './layout.js';
import type { ObjectStore } from './object-store.js';

/** An image that no computer needs stays this long, since the next new computer probably will. */
const IMAGE_GRACE_MS = 24 * 3_600_000;

/**
 * Deletes what nothing needs from the folders that are due. It lists a folder, so it also finds what a failed save left.
 * An object that is neither used nor held can never be needed again, since a save builds only on what is.
 */
export class Sweeper {
  constructor(
    private readonly context: Context,
    private readonly objects: ObjectStore,
  ) {}

  /** Returns whether there was anything to do. */
  async sweep(): Promise<boolean> {
    const { store, clock } = this.context;
    const due = await store.uses.dueSweeps(clock.now());
    if (due.length === 0) return false;
    await this.objects.probe();
    if (!this.objects.working) return false;
    await this.objects.marker.advance().catch((error: unknown) => {
      // A store that is full must still be swept.
      if (!hasReason(error, 'STORE_UNAVAILABLE')) throw error;
    });
    const byFolder = new Map<string, Sweep[]>();
    for (const sweep of due) byFolder.set(sweep.folder, [...(byFolder.get(sweep.folder) ?? []), sweep]);
    const again = await inBatches([...byFolder], ([folder, sweeps]) =>
      this.sweepFolder(
        folder,
        sweeps.some(({ late }) => late),
      ),
    );
    const sweeps = again.flatMap((sweep) => sweep ?? []);
    if (sweeps.length > 0) await store.commit({ uses: { added: [], dropped: [], sweeps }, events: [] });
    await store.uses.deleteSweeps(due);
    return true;
  }

  /** Returns when to come back, if need be. */
  private async sweepFolder(folder: string, late: boolean): Promise<SweepRow | undefined> {
    const { clock, timers, log } = this.context;
    const later = (ms: number): SweepRow => ({ folder, late, dueAt: clock.now() + ms });
    try {
      const outcome = await (this.objects.layout.isImage(folder)
        ? this.sweepImage(folder, late)
        : this.sweepComputer(folder));
      if (outcome === 'unused') return { ...later(IMAGE_GRACE_MS), late: true };
      return outcome === 'held' ? later(savePace(timers).gapMs) : undefined;
    } catch (error) {
      if (!hasReason(error, 'STORE_UNAVAILABLE')) throw error;
      log.warn({ folder, reason: error.message }, 'objects could not be deleted, and will be later');
      return later(timers.saveIntervalMs);
    }
  }

  private async sweepComputer(folder: string): Promise<'held' | undefined> {
    const { store } = this.context;
    const id = leafOf(folder);
    const { heirId } = (await store.computer(id)) ?? {};
    // Until the holder of its named checkpoints has a record, only its own says where those are.
    if (heirId && (await store.computer(heirId))?.saved?.record === 0) return 'held';
    const [unnamed, wasHeld] = await this.objects.holds.during(async () => {
      const unused = new Set(await this.objects.list(folder));
      const keep = (leaves: string[]): void => leaves.forEach((leaf) => unused.delete(`${folder}/${leaf}`));
      const row = await store.computer(id);
      if (row?.heirId !== heirId) return undefined;
      if (row?.saved) unused.delete(this.objects.layout.record(id, row.saved.record));
      // Its own first, which mostly leaves no need to read the others'.
      for (const use of await store.uses.of(id)) if (use.folder === folder) keep(use.objects);
      for await (const { objects } of unused.size > 0 ? store.uses.in(folder) : []) {
        keep(objects);
        if (unused.size === 0) break;
      }
      return [...unused];
    });
    const garbage = unnamed?.filter((name) => !wasHeld(name)) ?? [];
    await this.objects.delete(garbage);
    return garbage.length === unnamed?.length ? undefined : 'held';
  }

  private async sweepImage(folder: string, late: boolean): Promise<'held' | 'unused' | undefined> {
    const { holds, imageLocks } = this.objects;
    const isUsed = async (): Promise<boolean> => !(await this.context.store.uses.in(folder, 1).next()).done;
    const [used, isHeld] = await holds.during(isUsed);
    if (used) return undefined;
    // An upload holds the lock for minutes.
    if (isHeld(folder)) return 'held';
    return imageLocks.exclusive(folder, async () => {
      const look = async (): Promise<[string[], boolean]> => [await this.objects.list(folder), await isUsed()];
      const [[all, usedNow], wasHeld] = await holds.during(look);
      if (usedNow || wasHeld(folder)) return 'held';
      const whole = this.objects.soundImageIn(all);
      const stays = whole && !whole.private && !late ? whole.objects : [];
      const garbage = all.filter((name) => !stays.includes(name));
      await this.objects.deleteOfImage(folder, garbage, this.context.clock.now());
      return stays.length > 0 ? 'unused' : undefined;
    });
  }
}
