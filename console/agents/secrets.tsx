import type { VNode } from 'preact';
import { api } from '../api.js';
import { ConfirmButton } from '../controls.js';
import { Problem } from '../parts.js';
import { useSetting } from './forms.js';

export function Secrets({
  agentId,
  names,
  onChange,
}: {
  agentId: string;
  names: string[];
  onChange: () => void;
}): VNode {
  const { done, error, changed, set } = useSetting(
    ({ name, value }: Record<'name' | 'value', string>) =>
      api.agents.setSecrets({ agentId, secrets: { [name.trim()]: value } }),
    onChange,
  );
  const remove = (name: string): Promise<void> =>
    api.agents.removeSecrets({ agentId, names: [name] }).then(() => changed('The secret was removed.'));
  return (
    <section>
      <h2>Secrets: for what a program must really hold</h2>
      <p class="quiet">
        Each command gets these as variables, and can print or send them. For the key of an HTTPS service, use a
        credential. Their values are never shown here again.
      </p>
      {names.length > 0 && (
        <ul class="card entries">
          {names.map((name) => (
            <li key={name}>
              <code>{name}</code>
              <ConfirmButton verb="Remove" about={name} action={() => remove(name)}>
                Remove the secret <strong>{name}</strong>? Its value cannot be read back.
              </ConfirmButton>
            </li>
          ))}
        </ul>
      )}
      <form class="toolbar" onSubmit={set}>
        <input name="name" aria-label="Name" placeholder="Name" required autocomplete="off" spellcheck={false} />
        {/* A password field would drop the line breaks of a pasted key. */}
        <textarea
          name="value"
          aria-label="Value"
          placeholder="Value"
          rows={1}
          required
          autocomplete="off"
          spellcheck={false}
        />
        <button>Set secret</button>
        <span class="quiet" role="status">
          {done}
        </span>
      </form>
      <Problem error={error} />
    </section>
  );
}
