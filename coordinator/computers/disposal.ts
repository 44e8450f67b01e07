import { Cause, ComputerState } from '../../shared/api.js';
import { hasReason } from '../../shared/errors.js';
import type { Report } from '../../shared/node-protocol.js';
import type { NodeLink } from '../nodes/node.js';
import { goneAt, NOWHERE } from '../store/rows.js';
import { releaseSaved } from './absence.js';
import type { Computer } from './computer.js';
import { droppableSpares, type Fleet, type Holders, type Writer } from './fleet.js';

/** A discard waits no longer than this for the node's count of the computer's time. */
const LAST_TOTALS_MS = 1000;

interface Owner extends Writer {
  readonly nodeAnswers: boolean;
  refresh(): Promise<void>;
  orLater(step: Promise<void>): Promise<void>;
  call(call: (link: NodeLink, computerId: string) => Promise<{ report?: Report | undefined }>): Promise<unknown>;
}

/** The part of a computer's worker that gets rid of its files: on its node, in spare copies, and in the object store. */
export class Disposal {
  private readonly computer: Computer;

  constructor(
    private readonly fleet: Fleet,
    private readonly worker: Owner,
    private readonly holders: Holders,
  ) {
    this.computer = worker.computer;
  }

  async discard(cause: Cause): Promise<void> {
    const { computer, worker } = this;
    if (!computer.discarded) {
      await this.updateTotals();
      await worker.change((change) => change.discarded(cause));
    }
    if (cause === Cause.NODE_LOST) {
      await this.release(false);
      await this.loseCheckpoints(cause);
    }
    await worker.orLater(worker.nodeAnswers || computer.node.id === NOWHERE ? this.erase() : this.release());
  }

  /**
   * What a discarded computer has in the object store goes whether or not its node answers. Its named checkpoints get
   * another holder first: on its node if that can be, and otherwise in the store alone.
   */
  async release(onNode = this.worker.nodeAnswers): Promise<void> {
    const { computer } = this;
    if (!computer.row.saved) return;
    // With the store turned off, a checkpoint is of use only on its node.
    const mayReturn = computer.node.listed && !onNode;
    if (!this.fleet.objects && mayReturn && computer.checkpoints.size > 0) return;
    const heir = (onNode ? await this.rehouseOnNode() : undefined) ?? (await this.holders.rehouseSaved(computer));
    await releaseSaved(this.fleet, this.worker, heir?.row.id);
  }

  async erase(): Promise<void> {
    const { computer, worker } = this;
    if (goneAt(computer.row) !== undefined) return;
    await this.release();
    if (computer.node.id === NOWHERE) await this.loseCheckpoints(Cause.NODE_LOST);
    else await this.eraseOnNode();
    // A spare on a node that is away is deleted when that reports it, unless something of it is to be kept.
    await this.dropSpares();
    if (computer.row.spares?.some(({ stranded }) => stranded)) return;
    await worker.change((change) => change.update({ erasedAt: change.at }));
  }

  /** For a computer whose node is being removed. It is archived if it was ever saved, and otherwise discarded. */
  async giveUpNode(): Promise<void> {
    if (await this.archiveWithoutNode()) await this.worker.orLater(this.dropSpares());
    else await this.discard(Cause.NODE_LOST);
  }

  /** For a computer whose node was removed. */
  async abandon(): Promise<void> {
    const { computer, worker } = this;
    if (goneAt(computer.row) !== undefined || !computer.node.row.removed || (await this.archiveWithoutNode())) return;
    await worker.change((change) => change.moveCutShort());
    await worker.orLater(this.dropSpares());
    if (!computer.discarded) await worker.change((change) => change.discarded(Cause.NODE_LOST));
    await this.release();
    await this.loseCheckpoints(Cause.NODE_LOST);
    await worker.change((change) => change.update({ abandonedAt: change.at }));
  }

  async dropSpares(): Promise<void> {
    const { computer, worker } = this;
    const { nodes } = this.fleet;
    if (droppableSpares(computer.row, nodes).length === 0) return;
    // After the database was restored from a backup, the spare may be the only copy that is left.
    if (!computer.row.move?.retrieval) await worker.refresh();
    const vanished = computer.discarded && computer.row.explanation?.cause === Cause.CRASHED;
    for (const spare of droppableSpares(computer.row, nodes)) {
      const node = nodes.get(spare.nodeId);
      if (!node.row.removed && spare.stranded) await this.holders.rescue(computer, spare);
      if (!node.row.removed && !vanished)
        await (await nodes.reach(node)).moves.dropCopy({ computerId: computer.row.id, copyId: spare.copyId });
      const spares = computer.row.spares?.filter(({ copyId }) => copyId !== spare.copyId);
      await worker.change((change) => change.update({ spares }));
    }
  }

  private async archiveWithoutNode(): Promise<boolean> {
    const { computer } = this;
    const { saved, state } = computer.row;
    if (!saved || state === ComputerState.DISCARDED) return false;
    await this.worker.change((change) => change.recovered(saved));
    return true;
  }

  private async eraseOnNode(): Promise<void> {
    const { computer } = this;
    await this.rehouseOnNode();
    await this.loseCheckpoints(Cause.CRASHED);
    await this.worker.call(({ node }, computerId) =>
      node.erase({ computerId, cause: computer.row.explanation?.cause }),
    );
  }

  /** Undefined if it has none, or its node has lost them. */
  private async rehouseOnNode(): Promise<Computer | undefined> {
    if (this.computer.checkpoints.size === 0) return undefined;
    return this.holders.rehouse(this.computer).catch((error: unknown) => {
      if (!hasReason(error, 'CHECKPOINT_GONE', 'COMPUTER_DISCARDED')) throw error;
      return undefined;
    });
  }

  private loseCheckpoints(cause: Cause): Promise<void> {
    return this.worker.change((change) =>
      this.computer.checkpoints.forEach((row) => change.dropCheckpoint(row, cause)),
    );
  }

  /** A discard makes the totals final, and the latest sample may be seconds old. If the node is away, that one counts. */
  private async updateTotals(): Promise<void> {
    const { node, row, runs, meter } = this.computer;
    if (!runs || !this.worker.nodeAnswers) return;
    const asking = node.link?.node.inspect({ computerId: row.id }, { timeoutMs: LAST_TOTALS_MS });
    const report = (await asking?.catch(() => undefined))?.report;
    if (report) meter.noteTotals(report);
  }
}
