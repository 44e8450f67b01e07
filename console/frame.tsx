// The header, and the page that the address names, for one token in one tenant.
import type { VNode } from 'preact';
import { type GetCallerResponse, TokenRole } from '../shared/api.js';
import { link, linkWith, namedTenant, pathParts } from './address.js';
import { AgentPage } from './agents/agent.js';
import { Agents } from './agents/list.js';
import { api } from './api.js';
import { Audit } from './audit/audit.js';
import { Checkpoints } from './checkpoints/list.js';
import { ComputerPage } from './computers/computer.js';
import { Computers } from './computers/list.js';
import { coordinator } from './connection.js';
import { ErasurePage } from './erasure.js';
import { ReceiptPage } from './history/receipt.js';
import { useLive } from './live.js';
import { Nodes } from './nodes.js';
import { Empty, Loaded, When } from './parts.js';
import { session } from './session.js';
import { TenantFinder } from './tenants/finder.js';
import { Tenants } from './tenants/list.js';
import { TenantPage } from './tenants/tenant.js';
import { Usage } from './tenants/usage.js';
import { Webhooks } from './webhooks/list.js';

const SECTIONS = {
  computers: 'Computers',
  checkpoints: 'Checkpoints',
  agents: 'Agents',
  usage: 'Usage',
  webhooks: 'Webhooks',
  audit: 'Audit',
};
const ADMIN_SECTIONS = { tenants: 'Tenants', nodes: 'Nodes' };

function pageAt([section = '', id, tab = '', ...within]: string[], admin: boolean): VNode {
  if (!admin && Object.hasOwn(ADMIN_SECTIONS, section)) return <Empty>This page needs an admin's token.</Empty>;
  if (section === 'computers') return id ? <ComputerPage key={id} id={id} tab={tab} within={within} /> : <Computers />;
  if (section === 'turns' && id) return <ReceiptPage key={id} id={id} />;
  if (section === 'checkpoints') return <Checkpoints />;
  if (section === 'agents') return id ? <AgentPage key={id} id={id} /> : <Agents />;
  if (section === 'usage') return <Usage admin={admin} />;
  if (section === 'webhooks') return <Webhooks admin={admin} />;
  if (section === 'audit') return <Audit admin={admin} />;
  if (section === 'erasures' && id) return <ErasurePage key={id} id={id} />;
  if (section === 'tenants') return id ? <TenantPage key={id} id={id} /> : <Tenants />;
  return section === 'nodes' ? <Nodes /> : <Empty>There is no such page.</Empty>;
}

function Header({ tenant, admin, section }: { tenant: string | undefined; admin: boolean; section: string }): VNode {
  const sections = tenant ? { ...SECTIONS, ...(admin && ADMIN_SECTIONS) } : {};
  const name = (
    <>
      <span class="quiet">Tenant</span> <strong>{tenant}</strong>
    </>
  );
  return (
    <header>
      <span class="brand">Casulo</span>
      <nav aria-label="Sections">
        {Object.entries<string>(sections).map(([each, title]) => (
          <a href={link(each)} aria-current={each === section && 'page'}>
            {title}
          </a>
        ))}
      </nav>
      <div class="actions">
        {admin ? (
          <TenantFinder
            title="Switch tenant"
            linkTo={(id) => linkWith({ tenant: id }, Object.hasOwn(SECTIONS, section) ? section : 'computers')}
          >
            {name}
          </TenantFinder>
        ) : (
          tenant && <span class="name">{name}</span>
        )}
        <button onClick={() => session.set(null)}>Sign out</button>
      </div>
    </header>
  );
}

export function Frame(): VNode {
  const [parts, { awaySince }] = [pathParts(), coordinator];
  const caller = useLive<GetCallerResponse>(async (before) => before ?? api.usage.getCaller({}), []);
  const admin = caller.value?.token?.role === TokenRole.ADMIN;
  return (
    <>
      <Header tenant={caller.value?.tenant?.id} admin={admin} section={parts[0] ?? ''} />
      {awaySince && (
        <p class="notice bad banner" role="alert">
          The coordinator is not answering, or is standing by. This page shows how things were at{' '}
          <When time={awaySince} />, and keeps trying.
        </p>
      )}
      <main tabIndex={-1} class={awaySince ? 'stale' : ''}>
        <Loaded live={caller}>{() => pageAt(parts, admin)}</Loaded>
        {caller.error && namedTenant() && (
          <p>
            <a href={linkWith({ tenant: '' }, 'computers')}>Go to your own tenant</a>
          </p>
        )}
      </main>
    </>
  );
}
