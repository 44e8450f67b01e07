import { isDeepStrictEqual } from 'node:util';
import { Cause, type Agent, type AgentServiceDefinition } from '../../shared/api.js';
import { inBatches } from '../../shared/batches.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { SIZES } from '../../shared/sizes.js';
import { ADVISED_TURNS, adviseSize } from '../agents/advice.js';
import { editAgent, withoutSecrets } from '../agents/edit.js';
import type { Core } from '../core.js';
import { checkEnv, checkText, invalid, pageById } from '../checks.js';

const RECALLED_AT_ONCE = 256;

type Secrets = Agent['secretEnv'];

export function agentService(core: Core): Handlers<AgentServiceDefinition> {
  const { agents, context, registry, workers, environments, finder } = core;
  const changeExisting = (id: string, edit: (current: Agent) => Agent): Promise<Agent> =>
    agents.change(id, () => edit(agents.get(id).agent));

  const changeSecrets = (agentId: string, edit: (present: Secrets) => Secrets): Promise<Agent> =>
    changeExisting(checkText('agent_id', agentId), (current) =>
      editAgent(current, { ...current, secretEnv: edit(current.secretEnv) }, ['secret_env']),
    );

  return {
    listSizes: () => ({ sizes: [...SIZES] }),

    async putAgent({ agent, updateMask, mustExist }) {
      if (!agent) throw invalid('agent is missing.');
      const id = checkText('agent.id', agent.id);
      const before = mustExist ? agents.get(id).agent : agents.find(id);
      const { checkpoint } = editAgent(before, agent, updateMask);
      if (checkpoint && checkpoint !== before?.checkpoint) await finder.named(checkpoint);
      const changed = await (mustExist
        ? changeExisting(id, (current) => editAgent(current, agent, updateMask))
        : agents.put(agent, updateMask));
      await environments.update(id);
      if (!isDeepStrictEqual(changed.credentials, before?.credentials ?? {}))
        await workers.sendPermits(registry.ofAgent(id));
      return { agent: withoutSecrets(changed) };
    },

    async setSecrets({ agentId, secrets }) {
      if (Object.keys(secrets).length === 0) throw invalid('secrets is empty. To remove some, call RemoveSecrets.');
      checkEnv('secrets', secrets);
      await changeSecrets(agentId, (present) => ({ ...present, ...secrets }));
      return {};
    },

    async removeSecrets({ agentId, names }) {
      if (names.length === 0) throw invalid('names is empty. Name each secret to remove.');
      const unwanted = Object.fromEntries(names.map((name) => [name, '']));
      checkEnv('names', unwanted);
      let removedNames: string[] = [];
      await changeSecrets(agentId, (present) => {
        removedNames = Object.keys(unwanted).filter((name) => Object.hasOwn(present, name));
        return Object.fromEntries(Object.entries(present).filter(([name]) => !Object.hasOwn(unwanted, name)));
      });
      return { removedNames };
    },

    listSecrets: ({ agentId }) => ({
      names: Object.keys(agents.get(checkText('agent_id', agentId)).agent.secretEnv).sort(),
    }),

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
      await agents.delete(checkText('agent_id', agentId), async () => {
        while (registry.countOf(agentId) > 0) {
          await inBatches(await context.store.dormant.some(agentId, RECALLED_AT_ONCE), ({ id }) => registry.recall(id));
          await inBatches(registry.ofAgent(agentId), (computer) =>
            workers.run(computer, (worker) => worker.discard(Cause.REQUESTED)),
          );
        }
      });
      await environments.update(agentId);
      return {};
    },
  };
}
