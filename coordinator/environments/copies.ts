import { Admission, Cause, ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import type { Computer } from '../computers/computer.js';
import type { Environment } from '../computers/maker.js';
import type { Context } from '../context.js';
import type { Node } from '../nodes/node.js';
import type { Parts } from './builder.js';

/** For this long after a copy to a node has failed, new conversations get the same error instead of trying it again. */
const RETRY_MS = 5000;

const isWhole = ({ row, move }: Computer): boolean => row.state === ComputerState.STOPPED && !move;

/** A built environment is a hidden, stopped computer on each node that has needed it. */
export class Copies {
  private readonly underWay = new Map<string, Promise<void>>();

  constructor(
    private readonly context: Context,
    private readonly parts: Pick<Parts, 'nodes' | 'registry' | 'workers'>,
  ) {}

  of(buildId: string): Environment {
    return {
      copyOn: (node) => this.parts.registry.ofBuild(buildId, node).find(isWhole),
      bringTo: (node) => {
        const key = `${buildId} ${node.id}`;
        const bringing = this.underWay.get(key) ?? this.bring(buildId, node);
        if (!this.underWay.has(key))
          void bringing.catch(() => this.context.clock.sleep(RETRY_MS)).then(() => this.underWay.delete(key));
        this.underWay.set(key, bringing);
        return bringing;
      },
    };
  }

  /** Whether a node that is not lost has it, or the object store. */
  areAtHand(buildId: string | undefined): boolean {
    const { registry, workers } = this.parts;
    return (
      !!buildId &&
      registry.ofBuild(buildId).some(({ away, row }) => !away || (row.saved && workers.saver?.objects.problem === ''))
    );
  }

  /** Its node has an earlier copy. Or another node has one, and its own is being emptied or has long had no use for it. */
  isSurplus(copy: Computer): boolean {
    const { registry, nodes } = this.parts;
    const { clock, timers } = this.context;
    const { buildId = '', position, state } = copy.row;
    if (state === ComputerState.ARCHIVED) {
      const better = (other: Computer): boolean =>
        !other.away || (other.node === copy.node && other.row.position < position);
      return registry.ofBuild(buildId).some((other) => other.row.saved && better(other));
    }
    if (registry.ofBuild(buildId, copy.node).some((other) => isWhole(other) && other.row.position < position))
      return true;
    const draining = copy.node.admission === Admission.DRAINING;
    if (!draining && clock.now() - copy.usedAt < timers.discardAfterMs) return false;
    const stays = (other: Computer): boolean =>
      isWhole(other) && other.node.admission === Admission.OPEN && nodes.answering(other.node);
    return registry.ofBuild(buildId).some((other) => stays(other) && (draining || other.usedAt > copy.usedAt));
  }

  private async bring(buildId: string, target: Node): Promise<void> {
    const { registry, nodes, workers } = this.parts;
    const atHand = (): Computer | undefined =>
      registry.ofBuild(buildId).find((copy) => isWhole(copy) && nodes.answering(copy.node));
    // A drain may be moving one, to this node or as the only one there is.
    const moving = registry.ofBuild(buildId).find(({ move }) => move && (move.nodeId === target.id || !atHand()));
    if (moving) await workers.mover.finish(moving);
    if (registry.ofBuild(buildId, target).some(isWhole)) return;
    const source = atHand();
    if (!source) return this.bringFromStore(buildId, target);
    const hidden = { purpose: 'environment', tenant: source.row.tenant, agentId: source.row.agentId, buildId } as const;
    await workers.maker
      .withCopyOn(target, { computer: source }, hidden, () => Promise.resolve())
      .finally(source.borrow());
  }

  /** The new copy shares all that is saved, and so do the computers that are made from it. */
  private async bringFromStore(buildId: string, target: Node): Promise<void> {
    const { registry, workers } = this.parts;
    const source = registry.ofBuild(buildId).find(({ row }) => row.saved);
    if (!source || !workers.saver?.objects.working || !target.capacity.saves)
      throw new CasuloError('NODE_UNAVAILABLE', "No node that has the agent's environment answers. Try again.");
    const hidden = { purpose: 'environment', tenant: source.row.tenant, agentId: source.row.agentId, buildId } as const;
    let giveBack: (() => void) | undefined;
    try {
      const copy = await workers.maker.copySaved(
        source,
        (shelf) => shelf,
        hidden,
        (_, made) => (giveBack = made.borrow()),
      );
      await workers.bringBack(copy, { target });
    } catch (error) {
      if (!hasReason(error, 'SAVE_DAMAGED')) throw error;
      // With no copy left, it is built again.
      for (const copy of registry.ofBuild(buildId).filter(({ away }) => away))
        await workers.run(copy, (worker) => worker.discard(Cause.CRASHED));
      throw new CasuloError('UNAVAILABLE', `The agent's environment must be built again. ${error.message} Try again.`);
    } finally {
      giveBack?.();
    }
  }
}
