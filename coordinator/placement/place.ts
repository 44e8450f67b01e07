import type { Size } from '../../shared/api.js';
import { formatMemory } from '../../shared/sizes.js';

/** A ready node. Starts in flight count as running and busy. */
export interface Offer {
  nodeId: string;
  sizes: readonly string[];
  memoryBytes: number;
  runningBytes: number;
  /** Held by hibernated computers that the node may stop. */
  evictableBytes: number;
  busy: number;
  busyLimit: number;
}

export type Placement = { nodeId: string } | { shortage: string };

/** The node with the most free memory, so that hibernated computers are stopped only when no node has room. */
export function place(size: Size, offers: Offer[]): Placement {
  if (offers.length === 0) return { shortage: 'No node is connected. Start one with "casulo node-agent".' };

  const withImage = offers.filter((offer) => offer.sizes.includes(size.name));
  if (withImage.length === 0) {
    return { shortage: `No node has the image for size ${size.name}. Run "casulo images build" on one.` };
  }

  const reachable = (offer: Offer): number => offer.memoryBytes - offer.runningBytes;
  const withMemory = withImage.filter((offer) => reachable(offer) >= size.memoryBytes);
  if (withMemory.length === 0) {
    const most = formatMemory(Math.max(0, ...withImage.map(reachable)));
    return {
      shortage:
        `Memory is short: size ${size.name} needs ${formatMemory(size.memoryBytes)}, and no node has more than ` +
        `${most} free. Try again when computers have hibernated, choose a smaller size, or add a node.`,
    };
  }

  const free = (offer: Offer): number => reachable(offer) - offer.evictableBytes;
  const [best] = withMemory.filter((offer) => offer.busy < offer.busyLimit).sort((a, b) => free(b) - free(a));
  return best ? { nodeId: best.nodeId } : { shortage: renewalShortage('every node with room') };
}

export function renewalShortage(where: string): string {
  return (
    `Renewal capacity is short: ${where} already has as many busy computers as it can keep awake. ` +
    'Try again when a turn has ended, or raise --renewal-capacity.'
  );
}
