// How a worker carries out the steps that concern checkpoints.
import { Restore } from '../../shared/api.js';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { FactKind, History } from '../../shared/node-protocol.js';
import type { Keeper } from '../history/keeper.js';
import { loadHistory } from '../history/saving.js';
import { receiveHistory } from '../history/transfer.js';
import type { Host } from '../host.js';
import { because, type JournalWriter } from './journal.js';
import type { HistoryStep } from './plan.js';
import { labelOf } from './recovery.js';

export class HistorySteps {
  constructor(
    private readonly host: Host,
    private readonly writer: JournalWriter,
    private readonly keeper: Keeper,
  ) {}

  async take(step: HistoryStep): Promise<void> {
    const { writer, keeper } = this;
    const { snapshots, store } = this.host;
    const { id } = writer.record;
    switch (step.do) {
      case 'begin turn':
        return keeper.beginTurn(step.beginning);
      case 'end turn':
        return keeper.endTurn(step.upTo);
      case 'pin':
        return keeper.pin(step.pin);
      case 'drop':
        return keeper.drop(step.pins, step.automatic);
      case 'scrub':
        return snapshots.scrub(id, step.secrets, writer.record.image ?? '');

      case 'stage restore': {
        const from = await step.wish.find();
        await snapshots.stage(from, id);
        // From here on the restore is finished whatever happens, and before here it has changed nothing.
        const { id: restoreId, cause, checkpoint } = step.wish;
        writer.write({ restoring: { id: restoreId, cause, checkpoint, image: from.image } });
        return store.flush();
      }
      case 'finish restore':
        return this.finishRestore();

      case 'copy disk':
        writer.write({ image: step.from.image });
        store.flush();
        await snapshots.copy(step.from, id);
        return this.markCopied();
      case 'share snapshots': {
        writer.write({ image: step.snapshots[0]?.image });
        store.flush();
        const from = step.snapshots.map(({ id, image }) => ({ computerId: step.computerId, id, image }));
        await snapshots.share(from, id);
        const pinned = step.snapshots.map(({ id, image, takenAt, pins }) => ({ id, image, takenAt, pins }));
        await keeper.adopt(History.fromPartial({ snapshots: pinned, lastId: pinned.at(-1)?.id }));
        return this.markCopied();
      }
      case 'receive snapshots':
        return receiveHistory(this.host, id, keeper, step);
      case 'load snapshots':
        await loadHistory(this.host, keeper, step.request, step.job);
        await this.host.disks.label(id, labelOf(writer.record));
        writer.write({ state: { is: 'stopped', sealed: true } });
        return store.flush();
    }
  }

  /** Each part is safe to repeat after a crash. */
  private async finishRestore(): Promise<void> {
    const { writer, keeper } = this;
    const { snapshots, disks, store } = this.host;
    const { record } = writer;
    if (!record.restoring) return;
    const { id, cause, checkpoint, image } = record.restoring;
    try {
      if (snapshots.isStaged(record.id)) await keeper.keepReplaced(id);
    } catch (error) {
      // It could not be taken back, so it is not done.
      writer.write({ restoring: undefined });
      store.flush();
      await snapshots.unstage(record.id);
      throw new CasuloError(
        'FILE_FAILED',
        `The computer's files could not be kept, so they were not replaced. ${messageOf(error)}`,
      );
    }
    keeper.forgetStamp();
    await snapshots.swap(record.id);
    if (image !== record.image) await disks.label(record.id, labelOf({ ...record, image }));
    const restore = Restore.fromPartial({ id, checkpoint });
    const changes = { image, restoring: undefined, lastRestoreId: id, crashed: undefined };
    writer.tell({ kind: FactKind.RESTORED, explanation: because(cause), restore }, changes);
    store.flush();
  }

  private async markCopied(): Promise<void> {
    const { writer } = this;
    await this.host.disks.label(writer.record.id, labelOf(writer.record));
    writer.tell({ kind: FactKind.COPIED }, { state: { is: 'stopped', sealed: true } });
    this.host.store.flush();
  }
}
