import type { UsageSum } from '../shared/api.js';
import { type Link, present } from './api.js';
import { checkOptions, is } from './checks.js';
import { retrying } from './retry.js';

export interface UsageOptions {
  /** Default: from the beginning. */
  since?: Date;
  /** It is not part of the period. Default: now. */
  until?: Date;
  /** Any of "tenant", "agent", "size" and "label:NAME". Default: one sum. */
  groupBy?: string[];
  /** Only this agent's. */
  agentId?: string;
  /** Only what had all of these. */
  labels?: Record<string, string>;
  /** Needs an admin's token. */
  allTenants?: boolean;
  signal?: AbortSignal;
}

export interface UsageReport {
  /** Each has a `group`, with one value for each entry of `groupBy`. */
  sums: UsageSum[];
  /** Where the period ended. Begin the next one there, and nothing is missed or counted twice. */
  until: Date;
}

export async function usage({ api, retryForMs }: Link, options: UsageOptions): Promise<UsageReport> {
  checkOptions('usage', options, {
    since: is.date,
    until: is.date,
    groupBy: is.listOf(is.text),
    agentId: is.text,
    labels: is.labels,
    allTenants: is.boolean,
    signal: is.signal,
  });
  const { since: beginTime, until: endTime, signal, ...request } = options;
  const attempt = async (): Promise<UsageReport> => {
    const parts = [];
    for await (const part of api.usage.sumUsage({ ...request, beginTime, endTime }, { signal })) parts.push(part);
    return { sums: parts.flatMap(({ sums }) => sums), until: present(parts.find((part) => part.endTime)?.endTime) };
  };
  return retrying(retryForMs, attempt, signal);
}
