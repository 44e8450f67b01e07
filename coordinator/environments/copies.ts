import { Admission, ComputerState } from '../../shared/api.js';
import type { Clock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import type { Computer } from '../computers/computer.js';
import type { Environment } from '../computers/workers.js';
import type { Node } from '../nodes/node.js';
import type { Parts } from './builder.js';

/** For this long after a copy to a node has failed, new conversations get the same error instead of trying it again. */
const RETRY_MS = 5000;

const isWhole = ({ row, move }: Computer): boolean => row.state === ComputerState.STOPPED && !move;

/** A built environment is a hidden, stopped computer on each node that has needed it. */
export class Copies {
  private readonly underWay = new Map<string, Promise<void>>();

  constructor(
    private readonly clock: Clock,
    private readonly parts: Pick<Parts, 'nodes' | 'registry' | 'workers'>,
  ) {}

  of(buildId: string): Environment {
    return {
      copyOn: (node) => this.parts.registry.ofBuild(buildId).find((copy) => copy.node === node && isWhole(copy)),
      bringTo: (node) => {
        const key = `${buildId} ${node.id}`;
        const bringing = this.underWay.get(key) ?? this.bring(buildId, node);
        if (!this.underWay.has(key))
          void bringing.catch(() => this.clock.sleep(RETRY_MS)).then(() => this.underWay.delete(key));
        this.underWay.set(key, bringing);
        return bringing;
      },
    };
  }

  /** Its node has an earlier copy, or is being emptied while another node has one. */
  isSurplus(copy: Computer): boolean {
    const { registry, nodes } = this.parts;
    const others = registry.ofBuild(copy.row.buildId ?? '').filter((other) => other !== copy && isWhole(other));
    if (others.some(({ node, row }) => node === copy.node && row.position < copy.row.position)) return true;
    const stays = ({ node }: Computer): boolean => node.admission === Admission.OPEN && nodes.answering(node);
    return copy.node.admission === Admission.DRAINING && others.some(stays);
  }

  private async bring(buildId: string, target: Node): Promise<void> {
    const { registry, nodes, workers } = this.parts;
    const copies = registry.ofBuild(buildId);
    const arriving = copies.find(({ move }) => move?.nodeId === target.id);
    if (arriving && !(await workers.mover.finish(arriving))) return;
    const source = copies.find((copy) => isWhole(copy) && nodes.answering(copy.node));
    if (!source)
      throw new CasuloError(
        'NODE_UNAVAILABLE',
        "No node that has the agent's environment answers. Try again when one is back, or build the environment again.",
      );
    const hidden = { purpose: 'environment', agentId: source.row.agentId, buildId } as const;
    await workers.withCopyOn(target, { computer: source }, hidden, () => Promise.resolve()).finally(source.borrow());
  }
}
