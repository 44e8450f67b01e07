import { isDeepStrictEqual } from 'node:util';
import { Agent } from '../../shared/api.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { SetAppRequest } from '../../shared/node-protocol.js';
import { Locks } from '../locks.js';
import type { AgentRow, ComputerRow } from '../store/rows.js';
import type { Store } from '../store/store.js';
import { editAgent, sizeOf } from './edit.js';
import { parseKeepFiles } from './keeping.js';

export const DEFAULT_AGENT = 'default';

export class Agents {
  /** Each agent's latest revision, last, after those that its computers still use. */
  private readonly revisions = new Map<string, AgentRow[]>();
  private readonly locks = new Locks();
  /** By agent, the revisions that turns are beginning with. */
  private readonly uses = new Map<string, Set<{ row: AgentRow }>>();
  private readonly keepMs = new WeakMap<Agent, number | undefined>();
  private readonly useEnded = new Condition();

  constructor(
    private readonly store: Store,
    /** An agent's computers that have not been discarded: those in memory, and how many there are in all. */
    private readonly computers: { ofAgent(agentId: string): { row: ComputerRow }[]; countOf(agentId: string): number },
    rows: AgentRow[],
  ) {
    for (const row of rows) this.revisions.set(row.agent.id, [...(this.revisions.get(row.agent.id) ?? []), row]);
  }

  async ensureDefault(): Promise<void> {
    await this.put(Agent.fromPartial({ id: DEFAULT_AGENT }));
  }

  ids(): string[] {
    return [...this.revisions.keys()];
  }

  get(id: string): AgentRow {
    const row = this.revisions.get(id)?.at(-1);
    if (row) return row;
    throw new CasuloError(
      'AGENT_NOT_FOUND',
      `There is no agent ${quoted(id)}. Make it with PutAgent or "casulo agent put".`,
    );
  }

  find(id: string): Agent | undefined {
    return this.revisions.get(id)?.at(-1)?.agent;
  }

  /** How long its unused computers' files are kept, if it says. Upkeep asks this for every computer at every tick. */
  keepMsOf(id: string): number | undefined {
    const agent = this.find(id);
    if (!agent?.keepFiles) return undefined;
    if (!this.keepMs.has(agent)) this.keepMs.set(agent, parseKeepFiles(agent.keepFiles));
    return this.keepMs.get(agent);
  }

  /** The settings that the computer last took. */
  of(row: ComputerRow): Agent {
    return this.revisionOf(row).agent;
  }

  private revisionOf({ agentId, agentRevision }: ComputerRow): AgentRow {
    return this.revisions.get(agentId)?.find((row) => row.revision === agentRevision) ?? this.get(agentId);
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
  async using<T>(id: string, step: (row: AgentRow) => Promise<T>): Promise<T> {
    const use = await this.locks.exclusive(id, () => {
      const fresh = { row: this.get(id) };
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

  put(given: Agent, mask?: string[]): Promise<Agent> {
    return this.change(given.id, (current) => editAgent(current, given, mask));
  }

  /** `edit` may be called more than once. What is stored comes from the last call, during which nothing else changes the agent. */
  async change(id: string, edit: (current: Agent | undefined) => Agent): Promise<Agent> {
    // A backend may put its agent before every turn, which must not make the turns queue.
    const wanted = edit(this.find(id));
    if (isDeepStrictEqual(wanted, this.find(id))) return wanted;

    return this.locks.exclusive(id, async () => {
      const earlier = this.revisions.get(id) ?? [];
      const current = earlier.at(-1);
      const agent = edit(current?.agent);
      if (!current && this.revisions.size >= LIMITS.agents)
        throw new CasuloError('LIMIT_EXCEEDED', `There are ${LIMITS.agents} agents already. Delete some.`);
      const changesSharing = agent.sharedEnvironment !== current?.agent.sharedEnvironment;
      // A turn that is beginning may be about to make the first computer.
      if (changesSharing && this.computers.countOf(id) === 0) await this.unused(id);
      const [computers, count] = [this.computers.ofAgent(id), this.computers.countOf(id)];
      if (changesSharing && count > 0) {
        const message = `shared_environment cannot change while the agent has computers. Discard its ${count} first.`;
        throw new CasuloError('AGENT_IN_USE', message);
      }
      const revision = (current?.revision ?? 0) + 1;
      const sizeRevision = current && sizeOf(current.agent) === sizeOf(agent) ? current.sizeRevision : revision;
      const sameApp = !!current && isDeepStrictEqual(givenToApp(agent), givenToApp(current.agent));
      const row = { agent, revision, sizeRevision, appRevision: sameApp ? current?.appRevision : revision };
      const inUse = new Set(computers.map((computer) => computer.row.agentRevision));
      for (const use of this.uses.get(id) ?? []) inUse.add(use.row.revision);
      // Every computer has the latest revision's credentials, so no earlier one keeps a value that was withdrawn.
      const kept = earlier
        .filter((old) => inUse.has(old.revision))
        .map((old) => ({ ...old, agent: { ...old.agent, credentials: {} } }));
      await this.store.saveAgent(row, kept);
      this.revisions.set(id, [...kept, row]);
      return agent;
    });
  }

  delete(id: string, discardComputers: () => Promise<unknown>): Promise<void> {
    return this.locks.exclusive(id, async () => {
      this.get(id);
      if (id === DEFAULT_AGENT) {
        throw new CasuloError(
          'AGENT_IN_USE',
          'The agent "default" always exists. Change it, or discard its computers.',
        );
      }
      await this.unused(id);
      await discardComputers();
      await this.store.deleteAgent(id);
      this.revisions.delete(id);
    });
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
