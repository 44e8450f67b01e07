import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { type Actor, Agent, AgentKind } from '../../shared/api.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { SetAppRequest } from '../../shared/node-protocol.js';
import { DEFAULT_SIZE } from '../../shared/sizes.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import type { Context } from '../context.js';
import { announce } from '../events/envelope.js';
import { Locks } from '../locks.js';
import { agentKey, type AgentRef, type AgentRow, type ComputerRow, refOf } from '../store/rows.js';
import { checkPrivateRanges, isAbove } from '../tenants/rules.js';
import type { Tenant } from '../tenants/tenant.js';
import type { Tenants } from '../tenants/tenants.js';
import { changedFields, sizeOf } from './edit.js';
import { parseKeepFiles } from './keeping.js';

export const DEFAULT_AGENT = 'default';

const NONE: readonly AgentRow[] = [];

export class Agents {
  /** By tenant and id: each agent's latest revision, last, after those that its computers still use. */
  private readonly revisions = new Map<string, Map<string, AgentRow[]>>();
  private readonly locks = new Locks();
  /** By agent, the revisions that turns are beginning with. */
  private readonly uses = new Map<string, Set<{ row: AgentRow }>>();
  private readonly keepMs = new WeakMap<Agent, number | undefined>();
  private readonly useEnded = new Condition();

  constructor(
    private readonly context: Context,
    private readonly tenants: Tenants,
    /** An agent's computers that have not been discarded: those in memory, and how many there are in all. */
    private readonly computers: {
      ofAgent(agent: AgentRef): { row: ComputerRow }[];
      countOf(agent: AgentRef): number;
      stirAll(agent: AgentRef): void;
    },
    rows: AgentRow[],
  ) {
    for (const row of rows) this.remember(refOf(row), [...this.revisionsOf(refOf(row)), row]);
  }

  async ensureDefault(tenant: Tenant): Promise<void> {
    const ref = { tenant: tenant.row.id, agentId: DEFAULT_AGENT };
    if (this.find(ref) || tenant.erasures.over(ref)) return;
    await this.change(ref, (current) => current ?? Agent.fromPartial({ id: DEFAULT_AGENT }));
  }

  ids(tenant: string): string[] {
    return [...(this.revisions.get(tenant)?.keys() ?? [])];
  }

  all(): AgentRef[] {
    return [...this.revisions.keys()].flatMap((tenant) => this.ids(tenant).map((agentId) => ({ tenant, agentId })));
  }

  get(ref: AgentRef): AgentRow {
    const row = this.revisionsOf(ref).at(-1);
    if (row) return row;
    throw new CasuloError(
      'AGENT_NOT_FOUND',
      `There is no agent ${quoted(ref.agentId)}. Make it with PutAgent or "casulo agent put".`,
    );
  }

  find(ref: AgentRef): Agent | undefined {
    return this.revisionsOf(ref).at(-1)?.agent;
  }

  /** How long its unused computers' files are kept, if it says. */
  keepMsOf(ref: AgentRef): number | undefined {
    const agent = this.find(ref);
    if (!agent?.keepFiles) return undefined;
    if (!this.keepMs.has(agent)) this.keepMs.set(agent, parseKeepFiles(agent.keepFiles));
    return this.keepMs.get(agent);
  }

  /** The settings that the computer last took. */
  of(row: ComputerRow): Agent {
    return this.revisionOf(row).agent;
  }

  private revisionOf(computer: ComputerRow): AgentRow {
    return this.revisionsOf(computer).find((row) => row.revision === computer.agentRevision) ?? this.get(computer);
  }

  /** What the computer is to keep running. The revision is 0 if there is nothing. */
  appOf(row: ComputerRow): Omit<SetAppRequest, 'computerId'> {
    const { agent, revision, appRevision = revision } = this.revisionOf(row);
    const { startCommand: command, env, secretEnv } = agent;
    return command
      ? { revision: appRevision, command, env: { ...env, ...secretEnv } }
      : { revision: 0, command, env: {} };
  }

  /**
   * While the step runs, its revision is kept, and the agent is neither deleted nor made shared or unshared. Other
   * changes do not wait for it, since it may last as long as a move.
   */
  async using<T>(ref: AgentRef, step: (row: AgentRow) => Promise<T>): Promise<T> {
    const id = agentKey(ref);
    const use = await this.locks.exclusive(id, () => {
      const fresh = { row: this.get(ref) };
      this.uses.set(id, (this.uses.get(id) ?? new Set()).add(fresh));
      return fresh;
    });
    try {
      return await step(use.row);
    } finally {
      const uses = this.uses.get(id);
      if (uses?.delete(use) && uses.size === 0) this.uses.delete(id);
      this.useEnded.notify();
    }
  }

  /** `given` may be called more than once. What is stored comes from the last call, during which nothing else changes the agent. */
  async change(ref: AgentRef, given: (current: Agent | undefined) => Agent, actor?: Actor): Promise<Agent> {
    const edit = (current: Agent | undefined): Agent => this.fitted(ref, current, given(current));
    // A backend may put its agent before every turn, which must not make the turns queue.
    const wanted = edit(this.find(ref));
    if (isDeepStrictEqual(wanted, this.find(ref))) return wanted;

    const id = agentKey(ref);
    return this.locks.exclusive(id, async () => {
      const earlier = this.revisionsOf(ref);
      const current = earlier.at(-1);
      const agent = edit(current?.agent);
      if (current && isDeepStrictEqual(agent, current.agent)) return agent;
      this.checkAllowed(ref, current?.agent, agent);
      const changesSharing = agent.sharedEnvironment !== current?.agent.sharedEnvironment;
      // A turn that is beginning may be about to make the first computer.
      if (changesSharing && this.computers.countOf(ref) === 0) await this.unused(id);
      const [computers, count] = [this.computers.ofAgent(ref), this.computers.countOf(ref)];
      if (changesSharing && count > 0) {
        const message = `shared_environment cannot change while the agent has computers. Discard its ${count} first.`;
        throw new CasuloError('AGENT_IN_USE', message);
      }
      const revision = (current?.revision ?? 0) + 1;
      const sizeRevision = current && sizeOf(current.agent) === sizeOf(agent) ? current.sizeRevision : revision;
      const sameApp = !!current && isDeepStrictEqual(givenToApp(agent), givenToApp(current.agent));
      const appRevision = sameApp ? current?.appRevision : revision;
      const row = { tenant: ref.tenant, agent, revision, sizeRevision, appRevision };
      const inUse = new Set(computers.map((computer) => computer.row.agentRevision));
      for (const use of this.uses.get(id) ?? []) inUse.add(use.row.revision);
      // Every computer has the latest revision's credentials, so no earlier one keeps a value that was withdrawn.
      const kept = earlier
        .filter((old) => inUse.has(old.revision))
        .map((old) => ({ ...old, agent: { ...old.agent, credentials: {} } }));
      await this.save(ref, [...kept, row], actor);
      return agent;
    });
  }

  /** With no `actor` it has no event, as when it is being erased. */
  delete(ref: AgentRef, discardComputers: () => Promise<unknown>, actor?: Actor): Promise<void> {
    return this.locks.exclusive(agentKey(ref), async () => {
      this.get(ref);
      await this.unused(agentKey(ref));
      await discardComputers();
      // The agent goes last, so a deletion that was cut short can be repeated.
      await this.context.store.erasable.deleteTurns(ref);
      await this.save(ref, [], actor);
    });
  }

  /** One that is left to the default size gets its tenant's largest, if that is smaller. */
  private fitted(ref: AgentRef, before: Agent | undefined, agent: Agent): Agent {
    const { maxSize } = this.tenants.get(ref.tenant).row.quotas;
    const leftNow = agent.kind !== AgentKind.APP && !agent.size && before?.size !== '';
    return leftNow && isAbove(DEFAULT_SIZE, maxSize) ? { ...agent, size: maxSize } : agent;
  }

  /** What it has already stays allowed here, so that a lower quota does not keep its other settings from changing. */
  private checkAllowed(ref: AgentRef, before: Agent | undefined, agent: Agent): void {
    const tenant = this.tenants.get(ref.tenant);
    tenant.requireNotErasing(ref);
    const most = LIMITS.agents[ref.tenant === DEFAULT_TENANT ? 'defaultTenant' : 'otherTenant'];
    if (!before && (this.revisions.get(ref.tenant)?.size ?? 0) >= most)
      throw new CasuloError('LIMIT_EXCEEDED', `There are ${most} agents already. Delete some.`);
    if (!before || sizeOf(before) !== sizeOf(agent)) tenant.requireSize(sizeOf(agent));
    if (before?.maxSize !== agent.maxSize) tenant.requireSize(agent.maxSize);
    checkPrivateRanges(
      tenant.row,
      agent.network.filter((entry) => !before?.network.includes(entry)),
    );
  }

  private async save(ref: AgentRef, given: AgentRow[], actor?: Actor): Promise<void> {
    const [before, after] = [this.revisionsOf(ref).at(-1), given.at(-1)];
    const { subjectId = `a${randomBytes(8).toString('hex')}`, sequence: earlier = 0 } = before?.events ?? {};
    const sequence = earlier + Number(!!actor);
    const revisions = given.map((row) => (row === after ? { ...row, events: { subjectId, sequence } } : row));
    const [{ tenant, agentId }, type] = [
      ref,
      !after ? 'agent.deleted' : before ? 'agent.changed' : 'agent.created',
    ] as const;
    const data = {
      agentId,
      actor,
      sequence,
      changedFields: before && after && changedFields(before.agent, after.agent),
    };
    const agent = { tenant, agentId, revisions };
    if (actor) await announce(this.context, type, { id: subjectId, tenant }, data, { agent });
    else await this.context.store.commit({ agent, events: [] });
    this.remember(ref, revisions);
    this.computers.stirAll(ref);
  }

  private revisionsOf({ tenant, agentId }: AgentRef): readonly AgentRow[] {
    return this.revisions.get(tenant)?.get(agentId) ?? NONE;
  }

  private remember({ tenant, agentId }: AgentRef, rows: AgentRow[]): void {
    const ofTenant = this.revisions.get(tenant) ?? new Map<string, AgentRow[]>();
    if (rows.length > 0) this.revisions.set(tenant, ofTenant.set(agentId, rows));
    else if (ofTenant.delete(agentId) && ofTenant.size === 0) this.revisions.delete(tenant);
  }

  /** Within the agent's lock, which keeps new uses out. */
  private async unused(id: string): Promise<void> {
    await this.useEnded.until(() => !this.uses.has(id));
  }
}

/** An App is restarted when this changes. A stand-in stays the same whatever its credential's value. */
function givenToApp({ startCommand, env, secretEnv, credentials }: Agent): unknown {
  return [startCommand, env, secretEnv, Object.keys(credentials).sort()];
}
