import type { Agent, AgentServiceDefinition } from '../../shared/api.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { SIZES } from '../../shared/sizes.js';
import type { Agents } from '../agents/agents.js';
import { badPageToken, checkText, fitting, invalid, pageSizeOf } from './checks.js';

const withoutSecrets = (agent: Agent): Agent => ({ ...agent, secretEnv: {} });
const toToken = (agentId: string): string => Buffer.from(`>${agentId}`).toString('base64url');

export function agentService(agents: Agents): Handlers<AgentServiceDefinition> {
  return {
    listSizes: () => ({ sizes: [...SIZES] }),

    async putAgent({ agent, updateMask }) {
      if (!agent) throw invalid('agent is missing.');
      checkText('agent.id', agent.id);
      return { agent: withoutSecrets(await agents.put(agent, updateMask)) };
    },

    getAgent: ({ agentId }) => ({ agent: withoutSecrets(agents.get(checkText('agent_id', agentId)).agent) }),

    listAgents({ pageSize, pageToken }) {
      const after = Buffer.from(pageToken, 'base64url').toString().slice(1);
      if (pageToken && toToken(after) !== pageToken) throw badPageToken();
      const ids = agents.ids().filter((id) => id > after);
      const page = ids
        .sort()
        .slice(0, pageSizeOf(pageSize))
        .map((id) => withoutSecrets(agents.get(id).agent));
      page.length = fitting(page);
      return { agents: page, nextPageToken: page.length < ids.length ? toToken(page.at(-1)?.id ?? '') : '' };
    },

    async deleteAgent({ agentId }) {
      await agents.delete(checkText('agent_id', agentId));
      return {};
    },
  };
}
