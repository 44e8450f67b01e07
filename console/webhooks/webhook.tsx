import type { VNode } from 'preact';
import type { Webhook, WebhookFailure } from '../../shared/api.js';
import { query, toggleQuery } from '../address.js';
import { api } from '../api.js';
import { ConfirmButton, useAction } from '../controls.js';
import { Badge, Problem, Table, When } from '../parts.js';
import { counted, visible } from '../text.js';

/** Given the call's answer, which may have a new secret. */
export type OnChange = (answer: object) => void;

interface Props {
  webhook: Webhook;
  onChange: OnChange;
}

function Failures({ id, failures }: { id: string; failures: WebhookFailure[] }): VNode | null {
  const open = query().has('failures', id);
  if (failures.length === 0) return null;
  return (
    <>
      <p>
        <button class="plain disclosure" aria-expanded={open} onClick={() => toggleQuery('failures', id)}>
          Latest failures
        </button>
      </p>
      {open && (
        <Table head={['When', 'Event', 'Try', 'Status', 'Why']}>
          {failures.map(({ time, eventId, eventType, attempt, status, message }) => (
            <tr>
              <td>
                <When time={time} />
              </td>
              <td>
                {eventType}
                <small>{eventId}</small>
              </td>
              <td>{attempt}</td>
              <td>{status || 'No answer'}</td>
              <td class="wraps">{visible(message)}</td>
            </tr>
          ))}
        </Table>
      )}
    </>
  );
}

function Actions({ webhook: { id, url, disabled }, onChange }: Props): VNode {
  const { busy, error, run } = useAction();
  const update = (changes: Partial<Webhook>): Promise<void> =>
    api.webhooks.updateWebhook({ webhook: { ...changes, id }, updateMask: Object.keys(changes) }).then(onChange);
  const toggle = disabled ? 'Enable' : 'Disable';
  return (
    <div>
      <div class="actions">
        <button
          class="plain"
          aria-label={`${toggle} ${id}`}
          disabled={busy}
          onClick={() => run(() => update({ disabled: !disabled }))}
        >
          {toggle}
        </button>
        <ConfirmButton
          verb="Change URL"
          about={`of ${id}`}
          harmless
          fields={[{ name: 'url', label: 'URL', initial: url }]}
          action={(answers) => update({ url: answers.url?.trim() })}
        >
          The events that wait for it go to the new URL, signed with the same secret.
        </ConfirmButton>
        <ConfirmButton
          verb="Rotate secret"
          about={`of ${id}`}
          harmless
          action={() => api.webhooks.rotateWebhookSecret({ webhookId: id }).then(onChange)}
        >
          Give <strong>{visible(url)}</strong> a new secret? For a day, events are signed with the old one too.
        </ConfirmButton>
        <ConfirmButton
          verb="Delete"
          about={id}
          action={() => api.webhooks.deleteWebhook({ webhookId: id }).then(onChange)}
        >
          Delete the webhook of <strong>{visible(url)}</strong>? The events that wait for it are never sent.
        </ConfirmButton>
      </div>
      <Problem error={error} />
    </div>
  );
}

export function WebhookCard(props: Props): VNode {
  const { id, url, types, allTenants, disabled, lastDeliveryTime, failingSinceTime, failures, pendingEvents } =
    props.webhook;
  const state = disabled ? 'disabled' : failingSinceTime ? 'failing' : lastDeliveryTime ? 'working' : 'ready';
  return (
    <section class="card padded webhook" aria-label={visible(url)}>
      <div class="head">
        <div class="wraps">
          <strong>{visible(url)}</strong> <Badge value={state} />
          <small>
            {id} · {types.join(', ') || 'All events'}
            {allTenants && ', of every tenant'}
          </small>
        </div>
        <Actions {...props} />
      </div>
      <p class="quiet">
        {lastDeliveryTime ? 'Last delivered at ' : 'Nothing has been delivered yet'}
        <When time={lastDeliveryTime} />.{' '}
        {pendingEvents ? `It is ${counted(pendingEvents, 'event')} behind.` : undefined}
      </p>
      {failingSinceTime && (
        <p class="bad wraps">
          It has been failing since <When time={failingSinceTime} />. {visible(failures[0]?.message ?? '')}
        </p>
      )}
      <Failures {...{ id, failures }} />
    </section>
  );
}
