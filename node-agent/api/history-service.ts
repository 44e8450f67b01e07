import { Cause } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { type HistoryServiceDefinition, Source } from '../../shared/node-protocol.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { sizeNamed } from '../../shared/sizes.js';
import type { Computers } from '../computers/computers.js';
import type { Arrival } from '../computers/plan.js';
import { newRecord } from '../computers/record.js';
import { isSavePin } from '../history/shelf.js';
import type { Host } from '../host.js';
import type { DiskRef } from '../snapshots/snapshots.js';

export function historyService({ snapshots, unsent }: Host, computers: Computers): Handlers<HistoryServiceDefinition> {
  let reads = 0;

  /** Returns the function to call at the read's end. */
  function beginRead(): () => void {
    if (reads >= LIMITS.checkpointReads.node)
      throw new CasuloError('RATE_LIMITED', `The node is reading ${reads} checkpoints already. Try again in a moment.`);
    reads++;
    return () => reads--;
  }

  function find({ computerId, ...key }: Source = Source.fromPartial({})): Promise<DiskRef> | DiskRef {
    const isDisk = !key.mark && !key.pin && !key.restoreId;
    return isDisk ? computers.diskOf(computerId) : computers.get(computerId).worker.keeper.find(key);
  }

  async function arrivalOf(source: Source | undefined, pins: string[]): Promise<Arrival> {
    if (pins.length === 0) return { do: 'copy disk', from: await find(source) };
    const { id: computerId, keeper } = computers.get(source?.computerId ?? '').worker;
    await keeper.settled();
    const whole = await snapshots.recover(computerId);
    const kept = keeper.history.snapshots
      .filter(({ id }) => whole.includes(id))
      .map((each) => ({ ...each, pins: each.pins.filter((pin) => pins.includes(pin) || isSavePin(pin)) }))
      .filter((each) => !each.pins.every(isSavePin));
    if (kept.length === 0) throw new CasuloError('CHECKPOINT_GONE', 'The node no longer has the checkpoints.');
    return { do: 'share snapshots', computerId, snapshots: kept };
  }

  return {
    async getHistory({ computerId }) {
      const { keeper } = computers.get(computerId).worker;
      await keeper.settled();
      return { history: keeper.history };
    },

    async pin({ computerId, order, pin }) {
      const computer = computers.get(computerId);
      await computer.inOrder(order).ask({ to: 'pin', pin });
      return { report: computer.report() };
    },

    async drop({ computerId, order, pins, automatic }) {
      const computer = computers.get(computerId);
      await computer.inOrder(order).ask({ to: 'drop', pins, automatic });
      return { report: computer.report() };
    },

    async rewind({ computerId, order, source, restoreId: id, checkpoint }) {
      const computer = computers.get(computerId);
      const cause = checkpoint?.beforeTurn ? Cause.UNDONE : Cause.RESTORED;
      // It takes its place in the queue at once, so that no later call comes before it.
      await computer.inOrder(order).ask({ to: 'restore', id, cause, checkpoint, find: async () => find(source) });
      return { report: computer.report() };
    },

    async copy({ computerId, size, source, pins }) {
      const by = await arrivalOf(source, pins);
      if (!computers.find(computerId)) {
        // Its files have booted before, so a start that fails is rescued as any other's.
        const record = { ...newRecord(computerId, sizeNamed(size)), boot: 1 };
        const { worker } = computers.add({ ...record, state: { is: 'arriving' } });
        // If this call came late, only a report gets the copy deleted.
        unsent.report(computerId);
        await worker.ask({ to: 'arrive', by });
      }
      return { report: computers.get(computerId).report() };
    },

    async finish({ computerId, secrets, terms }) {
      const computer = computers.get(computerId);
      await computer.worker.ask({ to: 'finish', secrets });
      if (terms) computers.warm.noteUse(computerId, terms);
      return { report: computer.report() };
    },

    async compare({ before, after, ...page }, signal) {
      const [from, to] = [await find(before), await find(after)];
      if (from.computerId === to.computerId && from.id === to.id) return {};
      const endRead = beginRead();
      return snapshots.compare(from, to, page, signal).finally(endRead);
    },

    async *read({ source, ...file }, signal) {
      const from = await find(source);
      const endRead = beginRead();
      try {
        for await (const data of snapshots.read(from, file, signal)) yield { data };
      } finally {
        endRead();
      }
    },
  };
}
