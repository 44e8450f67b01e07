import { type CheckpointRef, ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { Report } from '../../shared/node-protocol.js';
import { sha256 } from '../../shared/tokens.js';
import type { NodeLink } from '../nodes/node.js';
import type { Computer } from './computer.js';
import type { Origin, Writer } from './fleet.js';

type Answer = Promise<{ report?: Report | undefined }>;

interface Owner extends Writer, Record<'bringBack' | 'releaseTurns' | 'dropSpares' | 'meter', () => Promise<void>> {
  awaitMove(): void;
  orLater(step: Promise<void>): Promise<void>;
  call(call: (link: NodeLink, computerId: string) => Answer): Promise<unknown>;
  order(call: (link: NodeLink, request: { computerId: string; order: number }) => Answer): Promise<unknown>;
}

/** The part of a computer's worker that copies, restores, pins and drops its checkpoints. */
export class HistoryCalls {
  private readonly computer: Computer;

  constructor(private readonly worker: Owner) {
    this.computer = worker.computer;
  }

  /** Makes its files on the node that has the origin. With `pins`, it gets those snapshots and no disk of its own. */
  async copyFrom({ computer: from, key }: Origin, pins: string[] = []): Promise<void> {
    const request = { size: this.computer.row.size, source: { ...key, computerId: from.row.id }, pins };
    await this.worker.call(({ history }, computerId) => history.copy({ ...request, computerId }));
    if (this.computer.row.state !== ComputerState.STOPPED)
      throw new CasuloError('UNAVAILABLE', 'The copy of the checkpoint was cut short. Try again.');
  }

  /** The node's report of it is what changes the row, so a lost answer leaves nothing to clear up. */
  async rewind({ computer: from, key, bytes }: Origin, restoreId: string, checkpoint: CheckpointRef): Promise<void> {
    const { computer } = this;
    computer.requireNotBusy('go back to a checkpoint');
    this.worker.awaitMove();
    const source = { ...key, computerId: from.row.id };
    const more = Math.max(0, (bytes ?? 0) - (computer.current.diskBytes ?? 0));
    if (more > 0) computer.tenant.requireStorage(more);
    const giveBack = computer.tenant.add({ storedBytes: more });
    try {
      await this.worker.order(({ history }, request) => history.rewind({ ...request, source, restoreId, checkpoint }));
      // It is stopped now, and is measured only when it runs.
      computer.meter.noteTotals({ ...computer.current, diskBytes: bytes });
      if (computer.meter.isAhead(computer.row)) await this.worker.meter();
    } catch (error) {
      if (!hasReason(error, 'COMPUTER_DISCARDED') || computer.discarded) throw error;
      throw new CasuloError('UNAVAILABLE', 'The computer or the checkpoint has just moved. Try again.');
    } finally {
      giveBack();
    }
  }

  /** The pin stays loose until a checkpoint is added for it. */
  async pin(pin: string): Promise<void> {
    if (this.computer.checkpointDue) await this.worker.releaseTurns();
    await this.worker.change((change) => change.loosenPin(pin));
    await this.worker.order(({ history }, request) => history.pin({ ...request, pin }));
  }

  async dropLoosePins(): Promise<void> {
    const { row, node } = this.computer;
    if (node.capacity.ownDisks)
      await this.worker.order(({ history }, request) => history.drop({ ...request, pins: row.loosePins }));
    await this.worker.change((change) => change.update({ loosePins: undefined }));
  }

  async dropHistory(requestId: string): Promise<void> {
    const { historyDrops: earlier = [] } = this.computer.row;
    const digest = sha256(requestId).slice(0, 16);
    if (requestId && earlier.includes(digest)) return;
    await this.worker.bringBack();
    await this.worker.releaseTurns();
    await this.worker.order(({ history }, request) => history.drop({ ...request, automatic: true }));
    // What a move left on another node has the same history.
    await this.worker.orLater(this.worker.dropSpares());
    await this.worker.change((change) => {
      change.update({ historyDrops: [...earlier, digest].slice(-LIMITS.rememberedRequests) });
      // The object store has its latest checkpoint too.
      change.changedOutsideTurns();
      change.emit('computer.history_dropped');
    });
  }
}
