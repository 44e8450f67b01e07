// Where a checkpoint is, or why it is gone.
import { Cause, type CheckpointRef, ComputerState, TurnState } from '../../shared/api.js';
import { CasuloError, hasReason, quoted } from '../../shared/errors.js';
import { deletedAt, type Gone, goneError, type Key, markAfter, markBefore } from '../../shared/history.js';
import type { Source } from '../../shared/node-protocol.js';
import type { Computer } from '../computers/computer.js';
import type { Directory } from '../computers/registry.js';
import type { Origin } from '../computers/fleet.js';
import type { Workers } from '../computers/workers.js';
import type { Context } from '../context.js';
import type { NodeLink } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import type { AgentRef, CheckpointRow, ComputerRow, TurnRow } from '../store/rows.js';

export type Side = 'before' | 'after';

/** Where a checkpoint was taken. That is known even if it is gone, and only `locate` says so. */
export interface Found extends AgentRef {
  computerId: string;
  conversationId: string;
  locate(): Promise<Origin>;
}

export class Finder {
  constructor(
    private readonly context: Context,
    private readonly nodes: Nodes,
    private readonly registry: Directory,
    private readonly workers: Workers,
  ) {}

  async find(tenant: string, { name, beforeTurn, afterTurn, beforeRestore }: Partial<CheckpointRef>): Promise<Found> {
    if (name) return { ...(await this.latestNamed(tenant, name)), locate: () => this.locateNamed(tenant, name) };
    if (beforeRestore) return this.findReplaced(tenant, beforeRestore);
    const turn = await this.registry.turn(tenant, beforeTurn || afterTurn || '');
    return { ...turn, locate: () => this.locateTurn(turn, beforeTurn ? 'before' : 'after') };
  }

  async locate(tenant: string, ref: Partial<CheckpointRef>): Promise<Origin> {
    return (await this.find(tenant, ref)).locate();
  }

  /** Throws unless it is still there. */
  async named(tenant: string, name: string): Promise<CheckpointRow> {
    const row = await this.latestNamed(tenant, name);
    if (!row.gone) return row;
    const why = row.gone.cause === Cause.REQUESTED ? 'on request' : 'when its host lost it or was taken out of service';
    throw goneError(deletedAt(row.gone.at, why));
  }

  /** Calls the node that has the checkpoint. */
  async ask<T>(
    { computer, key }: Origin,
    call: (history: NodeLink['history'], source: Partial<Source>) => T,
  ): Promise<Awaited<T>> {
    const { history } = await this.nodes.reach(computer.node);
    try {
      return await call(history, { ...key, computerId: computer.row.id });
    } catch (error) {
      throw asMoved(error);
    }
  }

  /** A turn that has just ended may not have had its last checkpoint asked for. */
  async settle(computer: Computer): Promise<void> {
    if (!computer.checkpointDue) return;
    await this.workers.run(computer, (worker) => (worker.awaitMove(), worker.releaseTurns()));
  }

  private async latestNamed(tenant: string, name: string): Promise<CheckpointRow> {
    const row = this.registry.checkpoint(tenant, name) ?? (await this.context.store.checkpointsNamed(tenant, name))[0];
    if (row) return row;
    throw new CasuloError('CHECKPOINT_NOT_FOUND', `There is no checkpoint ${quoted(name)}.`);
  }

  private async locateNamed(tenant: string, name: string): Promise<Origin> {
    const { id: pin, holderId, bytes } = await this.named(tenant, name);
    const computer = await this.live(holderId, true);
    // It is lost if it was not saved when its node was.
    await this.named(tenant, name);
    return { computer, key: { pin }, bytes };
  }

  private async locateTurn(turn: TurnRow, side: Side): Promise<Origin> {
    if (side === 'after' && turn.state !== TurnState.ENDED)
      throw new CasuloError('TURN_IN_PROGRESS', `The turn ${quoted(turn.id)} has not ended yet. End it first.`);
    const computer = await this.live(turn.computerId);
    const key = keyOf(turn, side);
    if (!key) throw goneError(neverTaken(computer.row));
    await this.settle(computer);
    return { computer, key, bytes: side === 'before' ? turn.bytesBefore : turn.bytesAfter };
  }

  private async findReplaced(tenant: string, restoreId: string): Promise<Found> {
    const [computerId = ''] = restoreId.split('-');
    const row = this.registry.find(computerId)?.row ?? (await this.context.store.computer(computerId));
    const restore = row?.restores?.find(({ id }) => id === restoreId);
    if (row?.tenant !== tenant || !restore)
      throw new CasuloError('CHECKPOINT_NOT_FOUND', `There is no recent undo or restore ${quoted(restoreId)}.`);
    return {
      ...row,
      computerId,
      locate: async () => ({ computer: await this.live(computerId), key: { restoreId }, bytes: restore.bytes }),
    };
  }

  /** A discarded computer holds its named checkpoints until they have another holder. */
  private async live(computerId: string, evenIfDiscarded = false): Promise<Computer> {
    const computer = await this.registry.recall(computerId);
    if (computer) await this.workers.bringBack(computer);
    if (computer?.row.purpose) computer.touch();
    if (computer && (evenIfDiscarded || !computer.discarded)) return computer;
    throw goneError(goneWith(computer?.row ?? (await this.context.store.computer(computerId))));
  }
}

export function keyOf({ number, lastNumber = number }: TurnRow, side: Side): Key | undefined {
  return number && lastNumber ? { mark: side === 'before' ? markBefore(number) : markAfter(lastNumber) } : undefined;
}

export function neverTaken({ conversationId }: ComputerRow): Gone {
  const why = conversationId
    ? "Its agent's `checkpoints` was 0, or its computer had not restarted since Casulo was upgraded."
    : 'A shared environment takes none by itself.';
  return { message: `The turn has no checkpoints. ${why}` };
}

export function goneWith(row: ComputerRow | undefined): Gone {
  const at = row?.state === ComputerState.DISCARDED ? (row.discardedAt ?? row.erasedAt) : undefined;
  const why = 'when its computer was discarded';
  return at ? deletedAt(at, why) : { message: `The checkpoint was deleted ${why}.` };
}

/** A repeat of the call finds where the checkpoint is now, or is told why it is gone. */
export function asMoved(error: unknown): unknown {
  if (!hasReason(error, 'COMPUTER_DISCARDED')) return error;
  return new CasuloError('UNAVAILABLE', 'The checkpoint has just left its node. Try again.');
}
