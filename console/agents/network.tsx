import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Agent } from '../../shared/api.js';
import { HOST_SETS } from '../../shared/host-sets.js';
import { entriesOf } from '../network/words.js';
import { Problem } from '../parts.js';
import { useSaving } from './forms.js';

function Hint(): VNode {
  return (
    <dl class="hint" id="network-hint">
      <dt>Names</dt>
      <dd>
        <code>example.com</code> or <code>*.example.com</code> for HTTP and TLS, and <code>example.com:22</code> for any
        protocol on that port.
      </dd>
      <dt>Sets</dt>
      <dd>
        {[...HOST_SETS].map(([name, hosts]) => (
          <>
            <code title={hosts.join(', ')}>{name}</code>{' '}
          </>
        ))}
      </dd>
      <dt>Asking</dt>
      <dd>
        <code>ask</code> holds a connection to any other name until a person decides. It cannot go with{' '}
        <code>internet</code>.
      </dd>
      <dt>Others</dt>
      <dd>
        <code>internet</code>, a range such as <code>10.1.0.0/16</code>, or <code>none</code> by itself.
      </dd>
    </dl>
  );
}

export function NetworkForm({ agent, onSaved }: { agent: Agent; onSaved: () => void }): VNode {
  const stored = agent.network.join(', ') || 'internet';
  const [edited, setEdited] = useState<string>();
  const { saved, error, put, setOutcome } = useSaving(agent.id, onSaved);
  const network = entriesOf(edited ?? stored);
  const unchanged = network.join(', ') === stored;
  // An edit is shown until the agent comes back with it.
  useEffect(() => void (saved && unchanged && setEdited(undefined)), [agent]);
  const save = (event: Event): void => {
    event.preventDefault();
    // To the API, an empty list is the whole internet.
    if (network.length === 0)
      return setOutcome({ error: new Error('The list is empty. To allow nothing, write none.') });
    put({ network });
  };
  return (
    <section>
      <h2>Network</h2>
      <form onSubmit={save}>
        <label>
          Its computers may reach
          <textarea
            class="script"
            rows={2}
            spellcheck={false}
            aria-describedby="network-hint"
            value={edited ?? stored}
            onInput={({ currentTarget }) => {
              setEdited(currentTarget.value);
              setOutcome({});
            }}
          />
          <small>Separate the entries with commas, spaces or new lines.</small>
        </label>
        <Hint />
        <Problem error={error} />
        <p>
          <button class="primary" disabled={unchanged}>
            Save network
          </button>{' '}
          <span class="quiet" role="status">
            {saved && 'Saved. Each computer takes this at its next turn.'}
          </span>
        </p>
      </form>
    </section>
  );
}
