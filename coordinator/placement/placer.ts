import { Admission } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { sizeNamed } from '../../shared/sizes.js';
import type { Node } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import { nodeUnavailable } from '../nodes/refusals.js';
import { busyLimit, busyLimitFor, type RenewalTimers } from '../renewal/plan.js';
import { type Offer, place, renewalShortage } from './place.js';

/** Applies the rules in place.ts to the nodes' present load. */
export class Placer {
  constructor(
    private readonly nodes: Nodes,
    private readonly timers: RenewalTimers,
    private readonly tenants: { count: number },
  ) {}

  /** If no node has room, gives those that may be reconnecting a moment. Throws if one is still away. */
  async awaitRoom(size: string): Promise<void> {
    const expected = (): Node | undefined =>
      this.nodes
        .all()
        .find(
          (node) => node.listed && !node.row.lost && node.admission === Admission.OPEN && !this.nodes.answering(node),
        );
    const settled = (): boolean => !expected() || 'nodeId' in place(sizeNamed(size), this.offers([]));
    if (!(await this.nodes.awaitBriefly(settled))) throw nodeUnavailable(expected()?.id ?? '');
  }

  /** The caller must count the computer on the node before it next waits, so that the following choice sees it. */
  choose(size: string, except: Node[], rule = place): Node {
    const placement = rule(sizeNamed(size), this.offers(except));
    if ('shortage' in placement) throw new CasuloError('NO_CAPACITY', placement.shortage);
    return this.nodes.get(placement.nodeId);
  }

  /** Like `choose`, for a computer that is to be busy. */
  chooseFor(tenant: string, size: string, except: Node[]): Node {
    const placement = place(sizeNamed(size), this.offers(except, tenant));
    if ('nodeId' in placement) return this.nodes.get(placement.nodeId);
    this.choose(size, except);
    throw shareTaken('every node with room');
  }

  /** For a move. A node that it failed to reach is tried again only after the others. */
  chooseTarget(node: Node, failedTargets: Node[], size: string, rule = place): Node {
    const unlike = this.nodes.all().filter(({ capacity }) => capacity.ownDisks !== node.capacity.ownDisks);
    const except = [node, ...unlike];
    for (let retried = 0; retried <= failedTargets.length; retried++) {
      const placement = rule(sizeNamed(size), this.offers([...except, ...failedTargets.slice(retried)]));
      if ('nodeId' in placement) return this.nodes.get(placement.nodeId);
    }
    const other = this.choose(size, [node], rule);
    throw new CasuloError(
      'NO_CAPACITY',
      `The computer cannot move to ${other.id}, because ${node.capacity.ownDisks ? other.id : node.id} runs a node agent from before computers had disks of their own. Upgrade that one: it needs no drain.`,
    );
  }

  /** For a computer that comes from the object store. A node that it failed to reach is tried only if no other will do. */
  chooseForRetrieval(failedTargets: Node[], size: string, rule = place): Node {
    const unfit = this.nodes.all().filter(({ capacity }) => !capacity.saves);
    const placement = rule(sizeNamed(size), this.offers([...unfit, ...failedTargets]));
    return 'nodeId' in placement ? this.nodes.get(placement.nodeId) : this.choose(size, unfit, rule);
  }

  /** Whether a computer of this size could be placed on the node. */
  fits(node: Node, size: string): boolean {
    return 'nodeId' in place(sizeNamed(size), this.offers(this.nodes.all().filter((other) => other !== node)));
  }

  requireRenewalRoom(node: Node, tenant: string): void {
    const [{ busy }, where] = [node.load.total, "the node with this conversation's files"];
    if (busy >= this.busyLimitOn(node)) throw new CasuloError('NO_CAPACITY', renewalShortage(where));
    if (busy >= this.busyLimitOn(node, tenant)) throw shareTaken(where);
  }

  private busyLimitOn({ capacity, load }: Node, tenant?: string): number {
    const limit = busyLimit(capacity.renewalCapacity, this.timers);
    return tenant && this.tenants.count > 1 ? busyLimitFor(limit, load.busyOf(tenant)) : limit;
  }

  private offers(except: Node[], tenant?: string): Offer[] {
    return this.nodes
      .all()
      .filter((node) => this.nodes.answering(node) && !except.includes(node))
      .map(({ id, capacity, load, admission }) => ({
        nodeId: id,
        sizes: capacity.sizes,
        memoryBytes: capacity.memoryBytes,
        lowOnDisk: capacity.lowOnDisk,
        runningBytes: load.total.runningBytes,
        evictableBytes: load.total.evictableBytes,
        busy: load.total.busy,
        open: admission === Admission.OPEN,
        computers: load.total.computers + load.total.arrivals,
        busyLimit: this.busyLimitOn(this.nodes.get(id), tenant),
      }));
  }
}

function shareTaken(where: string): CasuloError {
  return new CasuloError(
    'NO_CAPACITY',
    `The tenant has its share of the busy computers on ${where}, and the rest is kept for other tenants. ` +
      'Try again when a turn has ended, or raise --renewal-capacity.',
  );
}
