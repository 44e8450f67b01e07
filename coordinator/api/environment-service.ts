import type { EnvironmentServiceDefinition } from '../../shared/api.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { checkOptionalText, checkText } from '../checks.js';
import type { Core } from '../core.js';

export function environmentService({ environments }: Core): Handlers<EnvironmentServiceDefinition> {
  return {
    getEnvironment: async ({ agentId }) => ({ environment: await environments.get(checkText('agent_id', agentId)) }),

    watchEnvironment: ({ agentId }, signal) => environments.watch(checkText('agent_id', agentId), signal),

    async rebuildEnvironment({ agentId, requestId }) {
      checkOptionalText('request_id', requestId);
      await environments.update(checkText('agent_id', agentId), { requestId });
      return { environment: await environments.get(agentId) };
    },
  };
}
