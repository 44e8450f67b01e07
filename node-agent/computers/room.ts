export interface Tenant {
  id: string;
  reservedBytes: number;
  /** Hibernated, and holding no work. */
  evictable: boolean;
  usedAt: number;
}

export type RoomPlan = { evict: string[] } | { shortBytes: number };

/** Whom to stop so that `neededBytes` more fit: the least recently used, and nobody unless that is enough. */
export function planRoom(memoryBytes: number, tenants: Tenant[], neededBytes: number): RoomPlan {
  let shortBytes = tenants.reduce((sum, tenant) => sum + tenant.reservedBytes, neededBytes - memoryBytes);
  const evict: string[] = [];
  for (const tenant of tenants.filter((each) => each.evictable).sort((a, b) => a.usedAt - b.usedAt)) {
    if (shortBytes <= 0) break;
    evict.push(tenant.id);
    shortBytes -= tenant.reservedBytes;
  }
  return shortBytes > 0 ? { shortBytes } : { evict };
}
