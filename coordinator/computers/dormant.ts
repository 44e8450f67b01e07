import { agentKey, type AgentRef } from '../store/rows.js';

/** All that memory holds of the archived computers that are not in it: for each agent, a count and a time. */
export class Dormant {
  /** `lookAt`: none of them needs a warning or expires before this, as long as the keeping time is `keepMs`. */
  private readonly byAgent = new Map<string, { agent: AgentRef; count: number; lookAt: number; keepMs?: number }>();
  total = 0;

  constructor(counts: [AgentRef, number][]) {
    for (const [agent, count] of counts) {
      this.byAgent.set(agentKey(agent), { agent, count, lookAt: 0 });
      this.total += count;
    }
  }

  countOf(agent: AgentRef): number {
    return this.byAgent.get(agentKey(agent))?.count ?? 0;
  }

  add({ tenant, agentId }: AgentRef, dueAt: number): void {
    const agent = { tenant, agentId };
    const entry = this.byAgent.get(agentKey(agent)) ?? { agent, count: 0, lookAt: 0 };
    this.byAgent.set(agentKey(agent), entry);
    entry.count++;
    entry.lookAt = Math.min(entry.lookAt, dueAt);
    this.total++;
  }

  remove(agent: AgentRef): void {
    const entry = this.byAgent.get(agentKey(agent));
    if (entry && --entry.count === 0) this.byAgent.delete(agentKey(agent));
    this.total--;
  }

  /** The agents for which the database is worth asking. Each counts as looked at, until `lookAgainAt` says otherwise. */
  *takeDue(now: number, keepMsOf: (agent: AgentRef) => number): Generator<AgentRef> {
    for (const entry of this.byAgent.values()) {
      const keepMs = keepMsOf(entry.agent);
      if (now < entry.lookAt && keepMs === entry.keepMs) continue;
      Object.assign(entry, { keepMs, lookAt: Infinity });
      yield entry.agent;
    }
  }

  lookAgainAt(agent: AgentRef, at: number): void {
    const entry = this.byAgent.get(agentKey(agent));
    if (entry) entry.lookAt = Math.min(entry.lookAt, at);
  }
}
