/** All that memory holds of the archived computers that are not in it: for each agent, a count and a time. */
export class Dormant {
  /** `lookAt`: none of them needs a warning or expires before this, as long as the keeping time is `keepMs`. */
  private readonly byAgent = new Map<string, { count: number; lookAt: number; keepMs?: number }>();
  total = 0;

  constructor(counts: Map<string, number>) {
    for (const [agentId, count] of counts) {
      this.byAgent.set(agentId, { count, lookAt: 0 });
      this.total += count;
    }
  }

  countOf(agentId: string): number {
    return this.byAgent.get(agentId)?.count ?? 0;
  }

  add(agentId: string, dueAt: number): void {
    const entry = this.byAgent.get(agentId) ?? { count: 0, lookAt: 0 };
    this.byAgent.set(agentId, entry);
    entry.count++;
    entry.lookAt = Math.min(entry.lookAt, dueAt);
    this.total++;
  }

  remove(agentId: string): void {
    const entry = this.byAgent.get(agentId);
    if (entry && --entry.count === 0) this.byAgent.delete(agentId);
    this.total--;
  }

  /** The agents for which the database is worth asking. Each counts as looked at, until `lookAgainAt` says otherwise. */
  *takeDue(now: number, keepMsOf: (agentId: string) => number): Generator<string> {
    for (const [agentId, entry] of this.byAgent) {
      const keepMs = keepMsOf(agentId);
      if (now < entry.lookAt && keepMs === entry.keepMs) continue;
      Object.assign(entry, { keepMs, lookAt: Infinity });
      yield agentId;
    }
  }

  lookAgainAt(agentId: string, at: number): void {
    const entry = this.byAgent.get(agentId);
    if (entry) entry.lookAt = Math.min(entry.lookAt, at);
  }
}
