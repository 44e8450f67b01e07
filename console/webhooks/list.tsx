import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { pageToken } from '../address.js';
import { api } from '../api.js';
import { Pager, submitted, useAction, CopyDialog } from '../controls.js';
import { useLive } from '../live.js';
import { entriesOf } from '../network/words.js';
import { Empty, Loaded, Problem } from '../parts.js';
import { type OnChange, WebhookCard } from './webhook.js';

function Secret({ secret, onClose }: { secret: string; onClose: () => void }): VNode {
  return (
    <CopyDialog title="Secret" value={secret} onClose={onClose}>
      <p>
        Give this secret to the receiver, which verifies each request with it.{' '}
        <strong>It cannot be shown again.</strong>
      </p>
    </CopyDialog>
  );
}

function AddForm({ admin, onChange }: { admin: boolean; onChange: OnChange }): VNode {
  const { busy, error, run } = useAction();
  const add = (event: SubmitEvent): void => {
    const form = event.currentTarget as HTMLFormElement;
    const { url = '', types = '', allTenants } = submitted(event);
    const webhook = { url: url.trim(), types: entriesOf(types), allTenants: allTenants !== undefined };
    run(async () => {
      onChange(await api.webhooks.createWebhook({ webhook }));
      form.reset();
    });
  };
  return (
    <form onSubmit={add} autocomplete="off">
      <h2>Add a webhook</h2>
      <div class="fields">
        <label>
          URL
          <input name="url" placeholder="https://example.com/casulo" required spellcheck={false} />
        </label>
        <label>
          Event types, if not all
          <input name="types" placeholder="turn.ended, computer.*" spellcheck={false} />
        </label>
      </div>
      {admin && (
        <label class="inline">
          <input type="checkbox" name="allTenants" />
          Send it every tenant's events, and the installation's own
        </label>
      )}
      <Problem error={error} />
      <p>
        <button class="primary" disabled={busy}>
          Add webhook
        </button>
      </p>
    </form>
  );
}

export function Webhooks({ admin }: { admin: boolean }): VNode {
  const [changes, setChanges] = useState(0);
  const [secret, setSecret] = useState<string>();
  const live = useLive(() => api.webhooks.listWebhooks({ pageToken: pageToken() }), [pageToken(), changes]);
  const onChange: OnChange = (answer) => {
    if ('secret' in answer) setSecret(answer.secret as string);
    setChanges((count) => count + 1);
  };
  return (
    <>
      <h1>Webhooks</h1>
      <p class="quiet">Each is sent the tenant's events, signed. An event is tried again until it gets a 2xx answer.</p>
      <Loaded live={live}>
        {({ webhooks, nextPageToken }) => (
          <>
            {webhooks.length === 0 && <Empty>There are no webhooks yet.</Empty>}
            {webhooks.map((webhook) => (
              <WebhookCard key={webhook.id} {...{ webhook, onChange }} />
            ))}
            <Pager next={nextPageToken} />
          </>
        )}
      </Loaded>
      <AddForm {...{ admin, onChange }} />
      {secret && <Secret secret={secret} onClose={() => setSecret(undefined)} />}
    </>
  );
}
