import type { Size } from '../../shared/api.js';
import { formatMemory } from '../../shared/units.js';

/** A ready node. Starts in flight count as running and busy. */
export interface Offer {
  nodeId: string;
  /** It is not cordoned. */
  open: boolean;
  lowOnDisk: boolean;
  computers: number;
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
  const withImage = candidates(size, offers);
  if ('shortage' in withImage) return withImage;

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

/** For a computer that arrives stopped, and needs no room yet: the node with the fewest computers for its memory. */
export function placeStopped(size: Size, offers: Offer[]): Placement {
  const withImage = candidates(size, offers);
  if ('shortage' in withImage) return withImage;
  const crowding = (offer: Offer): number => (offer.computers + 1) / offer.memoryBytes;
  const [best] = withImage
    .filter((offer) => offer.memoryBytes >= size.memoryBytes)
    .sort((a, b) => crowding(a) - crowding(b));
  return best ? { nodeId: best.nodeId } : { shortage: `No node is large enough for size ${size.name}. Add one.` };
}

function candidates(size: Size, offers: Offer[]): Offer[] | { shortage: string } {
  if (offers.length === 0)
    return { shortage: 'No node is there to take the computer. Add one with "casulo node join-command".' };
  const open = offers.filter((offer) => offer.open);
  if (open.length === 0)
    return { shortage: 'Every node that could take the computer is cordoned. See "casulo node ls".' };
  const withDisk = open.filter((offer) => !offer.lowOnDisk);
  if (withDisk.length === 0)
    return {
      shortage:
        'Disk is short: every node that could take the computer has a full pool, or is under its --disk-reserve. Free some, raise --pool-size, or add a node. See "casulo node ls".',
    };
  const withImage = withDisk.filter((offer) => offer.sizes.includes(size.name));
  if (withImage.length > 0) return withImage;
  return { shortage: `No node has the image for size ${size.name}. Run "casulo images build" on one.` };
}

export function renewalShortage(where: string): string {
  return (
    `Renewal capacity is short: ${where} already has as many busy computers as it can keep awake. ` +
    'Try again when a turn has ended, or raise --renewal-capacity.'
  );
}
