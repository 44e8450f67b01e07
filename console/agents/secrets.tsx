import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { api } from '../api.js';
import { ConfirmButton } from '../controls.js';
import { Problem } from '../parts.js';

export function Secrets({
  agentId,
  names,
  onChange,
}: {
  agentId: string;
  names: string[];
  onChange: () => void;
}): VNode {
  const [{ done, error }, setOutcome] = useState<{ done?: string; error?: Error }>({});
  const changed = (what: string): void => {
    setOutcome({ done: what });
    onChange();
  };
  const set = (event: SubmitEvent): void => {
    event.preventDefault();
    const form = event.currentTarget as HTMLFormElement;
    const { name, value } = Object.fromEntries(new FormData(form)) as { name: string; value: string };
    api.agents.setSecrets({ agentId, secrets: { [name.trim()]: value } }).then(
      () => {
        form.reset();
        changed(`${name} is set.`);
      },
      (failure: Error) => setOutcome({ error: failure }),
    );
  };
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
