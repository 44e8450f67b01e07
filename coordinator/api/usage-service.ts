import type { UsageServiceDefinition } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import { checkLabels, checkOptionalText, checkTime, invalid } from '../checks.js';
import type { Core } from '../core.js';
import { tokenView } from '../credentials/tokens.js';
import { requireAdmin, type Served } from './gate.js';

/** With the longest groups, this many still fit in a message. */
const SUMS_PER_MESSAGE = 400;

export function usageService({ tenants, usage }: Core): Served<UsageServiceDefinition> {
  return {
    getCaller: (_, __, { token, tenant }) => ({ token: tokenView(token), tenant: tenants.get(tenant).view }),

    async *sumUsage({ beginTime, endTime, allTenants, ...query }, signal, caller) {
      if (allTenants) requireAdmin(caller, 'all_tenants');
      checkOptionalText('agent_id', query.agentId);
      checkLabels('labels', query.labels);
      if (query.groupBy.length > LIMITS.usage.groupBy)
        throw invalid(`group_by may have at most ${LIMITS.usage.groupBy} entries.`);
      const [from = 0, end] = [checkTime('begin_time', beginTime), checkTime('end_time', endTime)];
      if (end !== undefined && end < from) throw invalid('end_time is before begin_time.');
      const tenant = allTenants ? undefined : caller.tenant;
      const { sums, to } = await usage.sum({ ...query, tenant, from, to: end }, signal);
      for (let at = 0; at === 0 || at < sums.length; at += SUMS_PER_MESSAGE)
        yield { sums: sums.slice(at, at + SUMS_PER_MESSAGE), endTime: new Date(to) };
    },
  };
}
