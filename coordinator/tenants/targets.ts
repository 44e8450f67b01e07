import type { Target } from '../store/tenant-rows.js';

/** Within one tenant. With neither id, the tenant itself. */
export type Owner = Omit<Target, 'tenant'>;

const keyOf = ({ agentId = '', conversationId = '' }: Owner): string => `${agentId}\0${conversationId}`;

/** Some of one tenant's agents and conversations, or the whole tenant, each with a value. */
export class Targets<Value> {
  private readonly byKey: Map<string, Value>;

  constructor(entries: [Owner, Value][] = []) {
    this.byKey = new Map(entries.map(([owner, value]) => [keyOf(owner), value]));
  }

  get size(): number {
    return this.byKey.size;
  }

  get(owner: Owner): Value | undefined {
    return this.byKey.get(keyOf(owner));
  }

  /** The value of the widest one that it is part of. */
  over(owner: Owner): Value | undefined {
    return this.size === 0 ? undefined : (this.get({}) ?? this.get({ agentId: owner.agentId }) ?? this.get(owner));
  }

  set(owner: Owner, value: Value): void {
    this.byKey.set(keyOf(owner), value);
  }

  delete(owner: Owner): void {
    this.byKey.delete(keyOf(owner));
  }
}
