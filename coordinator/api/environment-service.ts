import type { EnvironmentServiceDefinition } from '../../shared/api.js';
import { checkOptionalText } from '../checks.js';
import type { Core } from '../core.js';
import { agentOf } from './agent-service.js';
import type { Served } from './gate.js';

export function environmentService({ environments }: Core): Served<EnvironmentServiceDefinition> {
  return {
    getEnvironment: async ({ agentId }, _, caller) => ({
      environment: await environments.get(agentOf(caller, agentId)),
    }),

    watchEnvironment: ({ agentId }, signal, caller) => environments.watch(agentOf(caller, agentId), signal),

    async rebuildEnvironment({ agentId, requestId }, _, caller) {
      checkOptionalText('request_id', requestId);
      await environments.update(agentOf(caller, agentId), { requestId });
      return { environment: await environments.get(agentOf(caller, agentId)) };
    },
  };
}
