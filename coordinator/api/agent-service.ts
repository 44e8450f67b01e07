import type { Agent, AgentServiceDefinition } from '../../shared/api.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { SIZES } from '../../shared/sizes.js';
import { ADVISED_TURNS, adviseSize } from '../agents/advice.js';
import type { Core } from '../core.js';
import { checkText, invalid, pageById } from './checks.js';

const withoutSecrets = (agent: Agent): Agent => ({ ...agent, secretEnv: {} });

export function agentService({ agents, context }: Core): Handlers<AgentServiceDefinition> {
  return {
    listSizes: () => ({ sizes: [...SIZES] }),

    async putAgent({ agent, updateMask }) {
      if (!agent) throw invalid('agent is missing.');
      checkText('agent.id', agent.id);
      return { agent: withoutSecrets(await agents.put(agent, updateMask)) };
    },

    getAgent: ({ agentId }) => ({ agent: withoutSecrets(agents.get(checkText('agent_id', agentId)).agent) }),

    listAgents(request) {
      const { items, nextPageToken } = pageById(agents.ids(), request, (id) => withoutSecrets(agents.get(id).agent));
      return { agents: items, nextPageToken };
    },

    async adviseSize({ agentId }) {
      const { agent } = agents.get(checkText('agent_id', agentId));
      return adviseSize(agent, await context.store.turns({ agentId, limit: ADVISED_TURNS }));
    },

    async deleteAgent({ agentId }) {
      await agents.delete(checkText('agent_id', agentId));
      return {};
    },
  };
}
