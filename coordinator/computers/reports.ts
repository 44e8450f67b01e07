import { Cause, ComputerState } from '../../shared/api.js';
import { FactKind, type Report } from '../../shared/node-protocol.js';
import type { Context } from '../context.js';
import type { Node } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import type { Computer } from './computer.js';
import { applyReport } from './facts.js';
import type { Registry } from './registry.js';

/** The one way in for what nodes say of their computers, whether on their stream or in answer to a call. */
export class Reports {
  constructor(
    private readonly context: Context,
    private readonly nodes: Nodes,
    private readonly registry: Registry,
  ) {}

  /** From the stream. The deadline counts from now, however long the lock takes. */
  receive(computer: Computer, report: Report): Promise<void> {
    this.note(computer, report);
    return this.registry.locked(computer, () => this.commit(computer, report));
  }

  /** From a call. The caller holds the lock. */
  async apply(computer: Computer, { report }: { report?: Report | undefined }): Promise<void> {
    if (!report) return;
    this.note(computer, report);
    await this.commit(computer, report);
  }

  /** Asks the node now. One that it no longer has is discarded. The caller holds the lock. */
  async refresh(computer: Computer): Promise<void> {
    if (computer.discarded) return;
    const answer = await (await this.nodes.reach(computer.node)).node.inspect({ computerId: computer.row.id });
    if (answer.report) await this.apply(computer, answer);
    else await this.registry.change(computer, (change) => change.discarded(Cause.CRASHED));
  }

  /** Of a copy that does not serve. It is deleted only if the database says that it should be, or it holds nothing. */
  async receiveStray(node: Node, { computerId, copyId, state }: Report): Promise<void> {
    const { store, log } = this.context;
    // A deletion that is under way may have come before the copy did, so its outcome is awaited.
    const computer = this.registry.find(computerId);
    if (computer) await this.registry.locked(computer, () => Promise.resolve());
    const live = this.registry.find(computerId)?.row;
    const row = live ?? (await store.computer(computerId));
    const isHere = (copy: { nodeId: string; copyId?: string }): boolean =>
      copy.nodeId === node.id && (copy.copyId ?? '') === copyId;
    const known = row && [row, ...(row.spares ?? [])].some(isHere);
    // A move has made it the computer, or a chore will delete it.
    if (known && live) return;
    // The recorded home had lost it, so a spare may be all that is left.
    const last = row?.explanation?.cause === Cause.CRASHED && !isHere(row);
    if ((known && !last) || state === ComputerState.DISCARDED || (state === ComputerState.STARTING && copyId)) {
      // To a coordinator that was replaced, its successor's moves look like strays.
      await store.confirm();
      await node.link?.moves.dropCopy({ computerId, copyId });
    } else {
      log.warn({ nodeId: node.id, computerId }, 'the node has a computer that the database lacks');
    }
  }

  private note(computer: Computer, report: Report): void {
    computer.noteTotals(report);
    if (report.sequence >= computer.reported.sequence && report.heldBytes !== computer.heldBytes) {
      computer.heldBytes = report.heldBytes;
      computer.recount();
    }
    computer.appRevision = report.appRevision;
    computer.drivenTurnIds = report.drivenTurnIds;
    const { sequence, state } = report;
    if (sequence > computer.reported.sequence) computer.reported = { sequence, state };
    if (state !== ComputerState.RUNNING) return;
    computer.deadline = Math.max(computer.deadline, this.context.clock.monotonic() + report.hibernateInMs);
  }

  private async commit(computer: Computer, report: Report): Promise<void> {
    // The computer may have moved while the report waited for the lock.
    if (computer.discarded || report.copyId !== computer.copyId) return;
    await this.registry.change(computer, (change) => applyReport(change, report, this.context.timers.idleTimeoutMs));
    const pausing = report.facts.filter((fact) => fact.kind === FactKind.PAUSE_ASKED).map((fact) => fact.turnId);
    for (const turnId of [...report.workingTurnIds, ...pausing]) {
      if (!computer.turns.has(turnId)) computer.strayTurnIds.add(turnId);
    }
  }
}
