import { isDeepStrictEqual } from 'node:util';
import type { Agent, NetworkServiceDefinition } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { DEFAULT_AGENT } from '../agents/agents.js';
import { checkNames, completed, type Credentials, withConversations, withoutValues } from '../agents/credentials.js';
import { editAgent } from '../agents/edit.js';
import { checkOptionalText, checkText, invalid } from '../checks.js';
import type { Change } from '../computers/change.js';
import { revoke } from '../computers/questions.js';
import type { Core } from '../core.js';
import { type AgentRow, type ComputerRow, refOf } from '../store/rows.js';
import type { Caller, Served } from './gate.js';

interface Owner {
  caller: Caller;
  agentId: string;
  conversationId: string;
}

export function networkService({ agents, registry, workers }: Core): Served<NetworkServiceDefinition> {
  function agentOf({ caller: { tenant }, agentId, conversationId }: Owner): AgentRow {
    checkOptionalText('agent_id', agentId);
    checkOptionalText('conversation_id', conversationId);
    return agents.get({ tenant, agentId: agentId || DEFAULT_AGENT });
  }

  const homeOf = ({ agent }: AgentRow, { conversationId }: Owner): string =>
    agent.sharedEnvironment ? '' : conversationId;

  async function rowOf(owner: Owner): Promise<ComputerRow | undefined> {
    const agent = agentOf(owner);
    return (await registry.recallAt(refOf(agent), homeOf(agent, owner)))?.row;
  }

  async function changeAgents(owner: Owner, edit: (present: Credentials) => Credentials): Promise<void> {
    const ref = refOf(agentOf(owner));
    await agents.change(
      ref,
      () => {
        const { agent } = agents.get(ref);
        return editAgent(agent, { ...agent, credentials: edit(agent.credentials) }, ['credentials']);
      },
      owner.caller.actor,
    );
    await workers.sendPermits(registry.ofAgent(ref));
  }

  /** Undefined if the conversation has no computer. */
  function changeConversation<T>(owner: Owner, steps: (change: Change, agent: Agent) => T): Promise<T | undefined> {
    const agent = agentOf(owner);
    return workers.runAt(agent, homeOf(agent, owner), async ({ existing }) => {
      const result = await existing?.change((change) => steps(change, agent.agent));
      await existing?.sendPermitsSoon(true);
      return result;
    });
  }

  function replace(change: Change, credentials: Credentials): true {
    if (!isDeepStrictEqual(credentials, change.computer.credentials ?? {})) change.update({ credentials });
    return true;
  }

  return {
    async setCredentials({ credentials: given, ...request }, _, caller) {
      const owner = { ...request, caller };
      if (Object.keys(given).length === 0)
        throw invalid('credentials is empty. To remove some, call RemoveCredentials.');
      if (!owner.conversationId) {
        await changeAgents(owner, (present) => ({ ...present, ...completed(given, present) }));
        return {};
      }
      const set = await changeConversation(owner, (change, agent) =>
        replace(change, withConversations(change.computer.credentials, given, agent)),
      );
      if (set) return {};
      withConversations({}, given, agentOf(owner).agent);
      throw new CasuloError(
        'COMPUTER_NOT_FOUND',
        `The conversation ${quoted(owner.conversationId)} has no computer. Give its credentials when its turn begins.`,
      );
    },

    async removeCredentials({ names, ...request }, _, caller) {
      const owner = { ...request, caller };
      if (names.length === 0) throw invalid('names is empty. Name each credential to remove.');
      checkNames('names', names);
      let removedNames: string[] = [];
      const without = (present: Credentials = {}): Credentials => {
        removedNames = Object.keys(present).filter((name) => names.includes(name));
        return Object.fromEntries(Object.entries(present).filter(([name]) => !names.includes(name)));
      };
      if (!owner.conversationId) await changeAgents(owner, without);
      else await changeConversation(owner, (change) => replace(change, without(change.computer.credentials)));
      return { removedNames };
    },

    async listCredentials(request, _, caller) {
      const owner = { ...request, caller };
      const { credentials = {} } = (owner.conversationId ? await rowOf(owner) : agentOf(owner).agent) ?? {};
      return { credentials: withoutValues(credentials) };
    },

    async listAllowedHosts(request, _, caller) {
      const owner = { ...request, caller };
      checkText('conversation_id', owner.conversationId);
      const { allowedHosts = [] } = (await rowOf(owner)) ?? {};
      return {
        hosts: allowedHosts.flatMap(({ host, conversationId }) =>
          conversationId === owner.conversationId ? host : [],
        ),
      };
    },

    async revokeHosts({ hosts: given, ...request }, _, caller) {
      const owner = { ...request, caller };
      checkText('conversation_id', owner.conversationId);
      if (given.length === 0 || given.length > LIMITS.allowedHostsPerComputer)
        throw invalid(`hosts must have from 1 to ${LIMITS.allowedHostsPerComputer} entries.`);
      const hosts = given.map((host) => checkText('An entry of hosts', host).trim().toLowerCase());
      return { revokedHosts: await changeConversation(owner, (change) => revoke(change, owner.conversationId, hosts)) };
    },
  };
}
