import type { VNode } from 'preact';
import type { Agent } from '../../shared/api.js';
import { api } from '../api.js';
import { KeyInput } from '../controls.js';
import { CredentialList } from '../network/credential-list.js';
import { entriesOf } from '../network/words.js';
import { Problem } from '../parts.js';
import { useSetting } from './forms.js';

type Fields = Record<'name' | 'value' | 'hosts' | 'header', string>;

export function Credentials({ agent, onChange }: { agent: Agent; onChange: () => void }): VNode {
  const { id: agentId, credentials } = agent;
  const { done, error, changed, set } = useSetting(({ name, value, hosts, header }: Fields) => {
    const credential = { value, hosts: entriesOf(hosts), header };
    return api.network.setCredentials({ agentId, credentials: { [name.trim()]: credential } });
  }, onChange);
  return (
    <section>
      <h2>Credentials: keys that stay outside the computer</h2>
      <p class="quiet">
        Commands get a stand-in in the variable. The key takes its place in HTTPS requests to its hosts, which the
        network must allow too. A change applies at once, and a key is never shown again.
      </p>
      <CredentialList owner={{ agentId }} credentials={credentials} onChange={changed} />
      <form onSubmit={set} autocomplete="off">
        <div class="fields">
          <label>
            Variable
            <input name="name" placeholder="API_KEY" required spellcheck={false} />
          </label>
          <label>
            Key
            <KeyInput name="value" />
          </label>
          <label>
            Hosts
            <input name="hosts" placeholder="api.example.com" required spellcheck={false} />
          </label>
          <label>
            Header, if another
            <input name="header" placeholder="Authorization" spellcheck={false} />
          </label>
        </div>
        <Problem error={error} />
        <p>
          <button class="primary">Set credential</button>{' '}
          <span class="quiet" role="status">
            {done}
          </span>
        </p>
      </form>
    </section>
  );
}
