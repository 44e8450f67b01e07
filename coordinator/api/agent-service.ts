import { isDeepStrictEqual } from 'node:util';
import type { Agent, AgentServiceDefinition } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { SIZES } from '../../shared/sizes.js';
import { ADVISED_TURNS, adviseSize } from '../agents/advice.js';
import { DEFAULT_AGENT } from '../agents/agents.js';
import { editAgent, withoutSecrets } from '../agents/edit.js';
import type { Core } from '../core.js';
import { checkEnv, checkText, invalid, pageById } from '../checks.js';
import type { AgentRef } from '../store/rows.js';
import type { Caller, Served } from './gate.js';

type Secrets = Agent['secretEnv'];

export const agentOf = ({ tenant }: Caller, id: string): AgentRef => ({ tenant, agentId: checkText('agent_id', id) });

export function agentService(core: Core): Served<AgentServiceDefinition> {
  const { agents, context, registry, workers, environments, finder } = core;

  function changeSecrets(caller: Caller, agentId: string, edit: (present: Secrets) => Secrets): Promise<Agent> {
    const ref = agentOf(caller, agentId);
    const edited = (current: Agent): Agent =>
      editAgent(current, { ...current, secretEnv: edit(current.secretEnv) }, ['secret_env']);
    return agents.change(ref, () => edited(agents.get(ref).agent), caller.actor);
  }

  return {
    listSizes: () => ({ sizes: [...SIZES] }),

    async putAgent({ agent, updateMask, mustExist }, _, { tenant, actor }) {
      if (!agent) throw invalid('agent is missing.');
      const ref = { tenant, agentId: checkText('agent.id', agent.id) };
      const current = (): Agent | undefined => (mustExist ? agents.get(ref).agent : agents.find(ref));
      const before = current();
      const { checkpoint } = editAgent(before, agent, updateMask);
      if (checkpoint && checkpoint !== before?.checkpoint) await finder.named(tenant, checkpoint);
      const changed = await agents.change(ref, () => editAgent(current(), agent, updateMask), actor);
      await environments.update(ref);
      if (!isDeepStrictEqual(changed.credentials, before?.credentials ?? {}))
        await workers.sendPermits(registry.ofAgent(ref));
      return { agent: withoutSecrets(changed) };
    },

    async setSecrets({ agentId, secrets }, _, caller) {
      if (Object.keys(secrets).length === 0) throw invalid('secrets is empty. To remove some, call RemoveSecrets.');
      checkEnv('secrets', secrets);
      await changeSecrets(caller, agentId, (present) => ({ ...present, ...secrets }));
      return {};
    },

    async removeSecrets({ agentId, names }, _, caller) {
      if (names.length === 0) throw invalid('names is empty. Name each secret to remove.');
      const unwanted = Object.fromEntries(names.map((name) => [name, '']));
      checkEnv('names', unwanted);
      let removedNames: string[] = [];
      await changeSecrets(caller, agentId, (present) => {
        removedNames = Object.keys(unwanted).filter((name) => Object.hasOwn(present, name));
        return Object.fromEntries(Object.entries(present).filter(([name]) => !Object.hasOwn(unwanted, name)));
      });
      return { removedNames };
    },

    listSecrets: ({ agentId }, _, caller) => ({
      names: Object.keys(agents.get(agentOf(caller, agentId)).agent.secretEnv).sort(),
    }),

    getAgent: ({ agentId }, _, caller) => ({ agent: withoutSecrets(agents.get(agentOf(caller, agentId)).agent) }),

    listAgents(request, _, { tenant }) {
      const view = (agentId: string): Agent => withoutSecrets(agents.get({ tenant, agentId }).agent);
      const { items, nextPageToken } = pageById(agents.ids(tenant), request, view);
      return { agents: items, nextPageToken };
    },

    async adviseSize({ agentId }, _, caller) {
      const ref = agentOf(caller, agentId);
      const { agent } = agents.get(ref);
      return adviseSize(agent, await context.store.turns({ ...ref, limit: ADVISED_TURNS }));
    },

    async deleteAgent({ agentId }, _, caller) {
      const ref = agentOf(caller, agentId);
      if (agentId === DEFAULT_AGENT)
        throw new CasuloError(
          'AGENT_IN_USE',
          'The agent "default" always exists. Change it, or discard its computers.',
        );
      await agents.delete(ref, () => workers.discardAll(ref), caller.actor);
      await environments.update(ref);
      return {};
    },
  };
}
