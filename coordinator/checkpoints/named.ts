import { randomBytes } from 'node:crypto';
import { Cause, type CreateCheckpointRequest } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import type { Agents } from '../agents/agents.js';
import type { Directory } from '../computers/registry.js';
import type { Workers } from '../computers/workers.js';
import type { Context } from '../context.js';
import { Locks } from '../locks.js';
import { type CheckpointRow, keyIn } from '../store/rows.js';

/**
 * Takes and deletes named checkpoints. Each is a pin on one of its computer's snapshots. A pin is among the computer's
 * `loosePins` whenever the node may have it and no checkpoint does, so a crash leaks none.
 */
export class NamedCheckpoints {
  private readonly names = new Locks();

  constructor(
    private readonly context: Context,
    private readonly agents: Agents,
    private readonly registry: Directory,
    private readonly workers: Workers,
  ) {}

  create(tenant: string, { computerId, name, requestId }: CreateCheckpointRequest): Promise<CheckpointRow> {
    const { store } = this.context;
    return this.names.exclusive(keyIn(tenant, name), async () => {
      const earlier =
        requestId && (await store.checkpointsNamed(tenant, name)).find((row) => row.requestId === requestId);
      if (earlier) return earlier;
      const computer = await this.registry.usable(computerId);
      if (this.registry.checkpoint(tenant, name)) {
        const message = `There is a checkpoint ${quoted(name)} already. Choose another name, or delete that one.`;
        throw new CasuloError('CHECKPOINT_EXISTS', message);
      }
      return this.workers.run(computer, async (worker) => {
        await worker.bringBack();
        this.checkCounts(tenant, computer.checkpoints.size);
        await worker.measure(true);
        const { agentId, conversationId, diskBytes: bytes = 0 } = computer.current;
        const id = `k${randomBytes(8).toString('hex')}`;
        const place = { tenant, agentId, conversationId, computerId, holderId: computerId };
        if (computer.meter.isAhead(computer.row)) await worker.meter();
        computer.tenant.requireStorage(bytes);
        const giveBack = computer.tenant.add({ storedBytes: bytes });
        try {
          await worker.history.pin(id);
          return await worker.change((change) => {
            change.changedOutsideTurns();
            return change.addCheckpoint({
              id,
              name,
              requestId,
              bytes,
              ...place,
              position: store.nextPosition(),
              createdAt: change.at,
            });
          });
        } finally {
          giveBack();
        }
      });
    });
  }

  delete(tenant: string, name: string, requestId: string): Promise<void> {
    return this.names.exclusive(keyIn(tenant, name), async () => {
      const rows = await this.context.store.checkpointsNamed(tenant, name);
      if (rows.length === 0) throw new CasuloError('CHECKPOINT_NOT_FOUND', `There is no checkpoint ${quoted(name)}.`);
      if (requestId && rows.some(({ gone }) => gone?.requestId === requestId)) return;
      // It may get another holder while this waits for the present one.
      for (let row; (row = this.registry.checkpoint(tenant, name));) {
        this.requireUnused(tenant, name);
        await this.deleteFromHolder(row, requestId);
      }
    });
  }

  private async deleteFromHolder({ id, tenant, name, holderId }: CheckpointRow, requestId: string): Promise<void> {
    const holder = await this.registry.recall(holderId);
    // It has been given another while this one was looked for.
    if (!holder && this.registry.checkpoint(tenant, name)?.holderId !== holderId) return;
    if (!holder) throw new Error(`the checkpoint ${id} has no holder`);
    await this.workers.run(holder, async (worker) => {
      const row = holder.checkpoints.get(id);
      if (!row) return;
      await worker.change((change) => change.dropCheckpoint(row, Cause.REQUESTED, requestId));
      if (holder.row.purpose && holder.checkpoints.size === 0) await worker.discard(Cause.REQUESTED);
      else if (worker.nodeAnswers && !holder.move && !holder.discarded)
        await worker.orLater(worker.history.dropLoosePins());
    });
  }

  /** `except`: an agent that is about to go. */
  requireUnused(tenant: string, name: string, except?: string): void {
    const users = this.agents
      .ids(tenant)
      .filter((agentId) => this.agents.find({ tenant, agentId })?.checkpoint === name);
    const user = users.find((id) => id !== except);
    if (user === undefined) return;
    const message = `The agent ${quoted(user)} has the checkpoint as its environment. Change that agent first.`;
    throw new CasuloError('CHECKPOINT_IN_USE', message);
  }

  private checkCounts(tenant: string, ofComputer: number): void {
    const { computer, defaultTenant, otherTenant } = LIMITS.namedCheckpoints;
    const all = tenant === DEFAULT_TENANT ? defaultTenant : otherTenant;
    if (ofComputer >= computer)
      throw new CasuloError('LIMIT_EXCEEDED', `The computer has ${computer} named checkpoints already. Delete some.`);
    if (this.registry.checkpointCountOf(tenant) >= all)
      throw new CasuloError('LIMIT_EXCEEDED', `There are ${all} named checkpoints already. Delete some.`);
  }
}
