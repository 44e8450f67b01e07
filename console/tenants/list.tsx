import type { VNode } from 'preact';
import { link, pageToken } from '../address.js';
import { api } from '../api.js';
import type { Refused } from '../connection.js';
import { ConfirmButton, Pager } from '../controls.js';
import { useLive } from '../live.js';
import { Badge, Loaded, Table } from '../parts.js';
import { TenantFinder } from './finder.js';
import { QUOTA_NAMES, quotasOf } from './quotas.js';

const PAGE_SIZE = 50;

async function create(id: string): Promise<void> {
  // PutTenant would take one that exists, whose quotas the person would then change as if it were new.
  await api.tenants.getTenant({ tenantId: id }).then(
    () => Promise.reject(new Error(`There is already a tenant "${id}".`)),
    (error: Refused) => (error.reason === 'TENANT_NOT_FOUND' ? undefined : Promise.reject(error)),
  );
  await api.tenants.putTenant({ tenant: { id } });
  location.hash = link('tenants', id);
}

export function Tenants(): VNode {
  const live = useLive(() => api.tenants.listTenants({ pageSize: PAGE_SIZE, pageToken: pageToken() }), [pageToken()]);
  return (
    <>
      <div class="title">
        <h1>Tenants</h1>
        <TenantFinder title="Find a tenant" linkTo={(id) => link('tenants', id)}>
          Find a tenant
        </TenantFinder>
        <ConfirmButton
          label="New tenant"
          verb="Create"
          harmless
          fields={[{ name: 'id', label: 'Id' }]}
          action={({ id = '' }) => create(id.trim())}
        >
          A tenant is one customer, and sees nothing of any other. It begins with no quotas.
        </ConfirmButton>
      </div>
      <Loaded live={live}>
        {({ tenants, nextPageToken }) => (
          <>
            <Table head={['Tenant', ...Object.values(QUOTA_NAMES)]}>
              {tenants.map((tenant) => (
                <tr key={tenant.id}>
                  <td class="name">
                    <a href={link('tenants', tenant.id)}>{tenant.id}</a> {tenant.erasureId && <Badge value="erasing" />}
                  </td>
                  {Object.values(quotasOf(tenant)).map((quota) => (
                    <td>{quota}</td>
                  ))}
                </tr>
              ))}
            </Table>
            <Pager next={nextPageToken} />
          </>
        )}
      </Loaded>
    </>
  );
}
