import type { TenantSettings } from '../../client/index.js';
import { Tenant } from '../../shared/api.js';
import { outsideTenant } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { amount, roughly, say, sayFields, sayJson, sayTable } from '../output.js';
import { utc } from '../times.js';

type Flags = ConnectFlags & { json?: boolean };

interface PutFlags extends Flags, Omit<TenantSettings, 'quotas'> {
  memory?: number;
  busyTurns?: number;
  stored?: number;
  maxSize?: string;
}

export async function put(id: string, flags: PutFlags): Promise<void> {
  const { memory: memoryBytes, busyTurns, stored: storedBytes, maxSize, privateRanges, webhookRanges } = flags;
  const settings = { quotas: { memoryBytes, busyTurns, storedBytes, maxSize }, privateRanges, webhookRanges };
  sayTenant(await outsideTenant(flags, (casulo) => casulo.putTenant(id, settings)), flags);
}

export async function show(typed: string | undefined, flags: Flags): Promise<void> {
  const id = typed ?? flags.tenant;
  const tenant = await outsideTenant(flags, async (casulo) => {
    // A tenant's own token may not call GetTenant.
    const { tenant: own } = await casulo.caller();
    return id === undefined || id === own.id ? own : casulo.getTenant(id);
  });
  sayTenant(tenant, flags);
}

export async function ls(flags: Flags): Promise<void> {
  const tenants = await outsideTenant(flags, (casulo) => casulo.listTenants());
  if (flags.json) return sayJson(tenants.map((tenant) => Tenant.toJSON(tenant)));
  sayTable(
    ['TENANT', 'MEMORY', 'BUSY TURNS', 'STORED', 'MAX SIZE', 'AGE', ''],
    tenants.map((tenant) => [
      tenant.id,
      ...Object.values(figuresOf(tenant, '')),
      roughly(Date.now() - Number(tenant.createTime)),
      tenant.erasureId && 'being erased',
    ]),
  );
}

function figuresOf({ quotas, use }: Tenant, unlimited: string): Record<string, string> {
  const figure = (name: 'memoryBytes' | 'busyTurns' | 'storedBytes', format: (value: number) => string): string =>
    format(use?.[name] ?? 0) + (quotas?.[name] ? ` of ${format(quotas[name])}` : unlimited);
  return {
    Memory: figure('memoryBytes', amount),
    'Busy turns': figure('busyTurns', String),
    Stored: figure('storedBytes', amount),
    'Max size': quotas?.maxSize || 'any',
  };
}

function sayTenant(tenant: Tenant, { json }: Flags): void {
  if (json) return sayJson(Tenant.toJSON(tenant));
  sayFields({
    Tenant: tenant.id,
    Created: utc(tenant.createTime),
    ...figuresOf(tenant, ', no limit'),
    'Private ranges': tenant.privateRanges.join(', ') || 'none',
    'Webhook ranges': tenant.webhookRanges.join(', ') || 'none',
  });
  if (tenant.erasureId) say(`\nIt is being erased. To follow that: casulo erase status ${tenant.erasureId}`);
}
