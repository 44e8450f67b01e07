import type { Erasure, ErasureServiceDefinition } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { DEFAULT_AGENT } from '../agents/agents.js';
import { checkOptionalText, checkText, pageById } from '../checks.js';
import type { Core } from '../core.js';
import type { Caller, Served } from './gate.js';

const scopeOf = ({ admin, tenant }: Caller): string | undefined => (admin ? undefined : tenant);

export function erasureService({ agents, erasures }: Core): Served<ErasureServiceDefinition> {
  return {
    async eraseConversation({ agentId: given, conversationId }, _, { tenant, actor }) {
      checkOptionalText('agent_id', given);
      const target = {
        tenant,
        agentId: given || DEFAULT_AGENT,
        conversationId: checkText('conversation_id', conversationId),
      };
      if (agents.find(target)?.sharedEnvironment)
        throw new CasuloError(
          'SHARED_ENVIRONMENT',
          "The agent's conversations share one computer, so the files of one cannot be erased. Erase the agent instead.",
        );
      return { erasure: await erasures.begin(target, actor) };
    },

    async eraseAgent({ agentId }, _, { tenant, actor }) {
      checkText('agent_id', agentId);
      return { erasure: await erasures.begin({ tenant, agentId }, actor) };
    },

    getErasure: async ({ erasureId }, _, caller) => ({
      erasure: await erasures.get(checkText('erasure_id', erasureId), scopeOf(caller)),
    }),

    async *watchErasure({ erasureId }, signal, caller) {
      for await (const erasure of erasures.watch(checkText('erasure_id', erasureId), scopeOf(caller), signal))
        yield { erasure };
    },

    listErasures(request, _, { admin, tenant }) {
      const byId = new Map(
        erasures.all().flatMap((each) => (admin || each.tenant === tenant ? [[each.id, each] as const] : [])),
      );
      const { items, nextPageToken } = pageById([...byId.keys()], request, (id) => byId.get(id) as Erasure);
      return { erasures: items, nextPageToken };
    },
  };
}
