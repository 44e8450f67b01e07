export interface Occupant {
  id: string;
  reservedBytes: number;
  /** Hibernated, and holding no work. */
  evictable: boolean;
  /** Most of its memory is in swap, so stopping it gains little. */
  swapped?: boolean;
  usedAt: number;
}

export type RoomPlan = { evict: string[] } | { shortBytes: number };

/** Whom to stop so that `neededBytes` more fit: the least recently used, those in swap last, and nobody unless that is enough. */
export function planRoom(memoryBytes: number, occupants: Occupant[], neededBytes: number): RoomPlan {
  let shortBytes = occupants.reduce((sum, occupant) => sum + occupant.reservedBytes, neededBytes - memoryBytes);
  const evict: string[] = [];
  const order = (a: Occupant, b: Occupant): number => Number(!!a.swapped) - Number(!!b.swapped) || a.usedAt - b.usedAt;
  for (const occupant of occupants.filter((each) => each.evictable).sort(order)) {
    if (shortBytes <= 0) break;
    evict.push(occupant.id);
    shortBytes -= occupant.reservedBytes;
  }
  return shortBytes > 0 ? { shortBytes } : { evict };
}
