import type { VNode } from 'preact';
import type { Tenant } from '../../shared/api.js';
import { Figures, Gauge } from '../parts.js';
import { formatSize } from '../text.js';

export const QUOTA_NAMES = {
  memoryBytes: 'Memory in running computers',
  busyTurns: 'Busy turns',
  storedBytes: 'Stored',
  maxSize: 'Largest size',
};

/** Each quota with its use, by its name. */
export function quotasOf({ quotas, use }: Tenant): Record<string, VNode> {
  const gauge = (quota: 'memoryBytes' | 'busyTurns' | 'storedBytes', format: (amount: number) => string): VNode => {
    const [value, max] = [use?.[quota] ?? 0, quotas?.[quota] ?? 0];
    return <Gauge {...{ value, max }} text={`${format(value)}${max > 0 ? ` of ${format(max)}` : ', with no limit'}`} />;
  };
  return {
    [QUOTA_NAMES.memoryBytes]: gauge('memoryBytes', formatSize),
    [QUOTA_NAMES.busyTurns]: gauge('busyTurns', String),
    [QUOTA_NAMES.storedBytes]: gauge('storedBytes', formatSize),
    [QUOTA_NAMES.maxSize]: <small>{quotas?.maxSize || 'Any'}</small>,
  };
}

export function Quotas({ tenant }: { tenant: Tenant }): VNode {
  return <Figures label="Quotas" of={quotasOf(tenant)} />;
}
