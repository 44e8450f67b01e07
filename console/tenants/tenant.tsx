import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Tenant } from '../../shared/api.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import { GIB } from '../../shared/units.js';
import { link, linkWith, namedTenant } from '../address.js';
import { api } from '../api.js';
import { ConfirmButton, useAction } from '../controls.js';
import { useLive } from '../live.js';
import { entriesOf } from '../network/words.js';
import { Loaded, Problem, When } from '../parts.js';
import { QUOTA_NAMES, Quotas } from './quotas.js';

const MOST_GB = Math.floor(Number.MAX_SAFE_INTEGER / GIB);
const MOST_TURNS = 2 ** 32 - 1;

/** The form's texts, by their fields' paths in an update mask. */
type Texts = Record<`quotas.${keyof typeof QUOTA_NAMES}` | 'privateRanges' | 'webhookRanges', string>;

function textsOf({ quotas, privateRanges, webhookRanges }: Tenant): Texts {
  const text = (amount = 0, unit = 1): string => (amount > 0 ? String(amount / unit) : '');
  return {
    'quotas.memoryBytes': text(quotas?.memoryBytes, GIB),
    'quotas.busyTurns': text(quotas?.busyTurns),
    'quotas.storedBytes': text(quotas?.storedBytes, GIB),
    'quotas.maxSize': quotas?.maxSize ?? '',
    privateRanges: privateRanges.join(', '),
    webhookRanges: webhookRanges.join(', '),
  };
}

function settingsOf(texts: Texts): Partial<Tenant> {
  const bytes = (gb: string): number => Math.ceil(Number(gb) * GIB);
  return {
    quotas: {
      memoryBytes: bytes(texts['quotas.memoryBytes']),
      busyTurns: Number(texts['quotas.busyTurns']),
      storedBytes: bytes(texts['quotas.storedBytes']),
      maxSize: texts['quotas.maxSize'],
    },
    privateRanges: entriesOf(texts.privateRanges),
    webhookRanges: entriesOf(texts.webhookRanges),
  };
}

function Settings({ tenant, onSaved }: { tenant: Tenant; onSaved: (tenant: Tenant) => void }): VNode {
  const [edits, setEdits] = useState<Partial<Texts>>({});
  const [saved, setSaved] = useState(false);
  const { busy, error, run } = useAction();
  const sizes = useLive(() => api.agents.listSizes({}), [], 0);
  const texts = { ...textsOf(tenant), ...edits };
  const updateMask = Object.keys(edits);
  const field = (path: keyof Texts): { value: string; onInput: (event: Event) => void } => ({
    value: texts[path],
    onInput: ({ currentTarget }) => setEdits({ ...edits, [path]: (currentTarget as HTMLInputElement).value }),
  });
  const save = (event: SubmitEvent): void => {
    event.preventDefault();
    run(async () => {
      const answer = await api.tenants.putTenant({ tenant: { id: tenant.id, ...settingsOf(texts) }, updateMask });
      setSaved(true);
      setEdits({});
      onSaved(answer.tenant as Tenant);
    });
  };
  const amount = { type: 'number', min: 0, placeholder: 'No limit' } as const;
  return (
    <form onSubmit={save} autocomplete="off">
      <h2>Quotas</h2>
      <div class="fields">
        <label>
          Memory, in GB
          <input {...amount} max={MOST_GB} step="any" {...field('quotas.memoryBytes')} />
        </label>
        <label>
          {QUOTA_NAMES.busyTurns}
          <input {...amount} max={MOST_TURNS} {...field('quotas.busyTurns')} />
        </label>
        <label>
          {QUOTA_NAMES.storedBytes}, in GB
          <input {...amount} max={MOST_GB} step="any" {...field('quotas.storedBytes')} />
        </label>
        <label>
          {QUOTA_NAMES.maxSize}
          <select {...field('quotas.maxSize')}>
            <option value="">Any</option>
            {sizes.value?.sizes.map(({ name }) => (
              <option>{name}</option>
            ))}
          </select>
        </label>
      </div>
      <h2>Private address ranges</h2>
      <div class="fields">
        <label>
          That its agents' networks may open
          <input placeholder="None" spellcheck={false} {...field('privateRanges')} />
          <small>Such as 10.1.0.0/16, 192.168.4.0/24. Or: any.</small>
        </label>
        <label>
          That its webhooks may be in
          <input placeholder="None" spellcheck={false} {...field('webhookRanges')} />
          <small>The coordinator sends them, from its own host.</small>
        </label>
      </div>
      <Problem error={error ?? sizes.error} />
      <p>
        <button class="primary" disabled={busy || updateMask.length === 0}>
          Save
        </button>{' '}
        <span class="quiet" role="status">
          {saved && updateMask.length === 0 && 'Saved. A lower quota ends no turn.'}
        </span>
      </p>
    </form>
  );
}

function Erase({ id }: { id: string }): VNode {
  const erase = async (typed = ''): Promise<void> => {
    if (typed.trim() !== id) throw new Error(`That is not this tenant's id, ${id}.`);
    const { erasure } = await api.tenants.eraseTenant({ tenantId: id });
    if (erasure) location.hash = linkWith(namedTenant() === id ? { tenant: '' } : {}, 'erasures', erasure.id);
  };
  return (
    <ConfirmButton
      label="Erase tenant"
      verb="Erase"
      fields={[{ name: 'typed', label: 'Type its id to go ahead' }]}
      action={({ typed }) => erase(typed)}
    >
      Erase <strong>{id}</strong> for good? Its tokens are revoked at once. Its agents, computers, files, checkpoints,
      saved data, webhooks and events all go. Only anonymous totals of usage stay.
    </ConfirmButton>
  );
}

export function TenantPage({ id }: { id: string }): VNode {
  const [saved, setSaved] = useState<Tenant>();
  const live = useLive(async () => (await api.tenants.getTenant({ tenantId: id })).tenant as Tenant, [saved]);
  // What was saved is shown until it has been loaded again.
  useEffect(() => setSaved(undefined), [live.value]);
  return (
    <Loaded live={live}>
      {(tenant) => (
        <>
          <div class="title">
            <h1>{id}</h1>
            {id !== DEFAULT_TENANT && !tenant.erasureId && <Erase id={id} />}
          </div>
          {tenant.erasureId ? (
            <p class="notice bad" role="status">
              It is being erased. <a href={link('erasures', tenant.erasureId)}>See how far that is</a>
            </p>
          ) : (
            <>
              <p class="quiet">
                Made at <When time={tenant.createTime} /> ·{' '}
                <a href={linkWith({ tenant: id }, 'computers')}>Its computers</a> ·{' '}
                <a href={linkWith({ tenant: id }, 'usage')}>Its usage</a> · Give it a token with{' '}
                <code>casulo token create NAME --tenant {id}</code>
              </p>
              <Quotas tenant={tenant} />
              <Settings tenant={saved ?? tenant} onSaved={setSaved} />
            </>
          )}
        </>
      )}
    </Loaded>
  );
}
