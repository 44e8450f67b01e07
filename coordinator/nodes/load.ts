const NONE = { computers: 0, runningBytes: 0, evictableBytes: 0, busy: 0, departures: 0, arrivals: 0 };

/** `departures` and `arrivals` are computers on their way from the node, and to it. */
export type Share = typeof NONE;

/** What its computers take of a node. It is the sum of their shares, and changes in no other way. */
export class Load {
  readonly total: Readonly<Share> = { ...NONE };
  private readonly held = new Set<string>();
  private readonly busyByTenant = new Map<string, number>();

  /** The computers that work is under way on, which the node must not stop for room. */
  get heldIds(): string[] {
    return [...this.held];
  }

  busyOf(tenant: string): number {
    return this.busyByTenant.get(tenant) ?? 0;
  }

  /** Returns the function that takes it off again. */
  add(tenant: string, share: Partial<Share>, heldId?: string): () => void {
    this.count(tenant, share, 1);
    if (heldId) this.held.add(heldId);
    return () => {
      this.count(tenant, share, -1);
      if (heldId) this.held.delete(heldId);
    };
  }

  private count(tenant: string, share: Partial<Share>, sign: number): void {
    const busy = this.busyOf(tenant) + sign * (share.busy ?? 0);
    if (busy > 0) this.busyByTenant.set(tenant, busy);
    else this.busyByTenant.delete(tenant);
    const total: Share = this.total;
    for (const key of Object.keys(share) as (keyof Share)[]) total[key] += sign * (share[key] ?? 0);
  }
}
