import type { VNode } from 'preact';
import type { Credential } from '../../shared/api.js';
import { api } from '../api.js';
import { ConfirmButton } from '../controls.js';

interface Props {
  /** Without a conversation, they are the agent's. */
  owner: { agentId: string; conversationId?: string };
  credentials: Record<string, Credential>;
  /** Gets a sentence that says what was done. */
  onChange: (done: string) => void;
}

function Actions({ owner, name, onChange }: Omit<Props, 'credentials'> & { name: string }): VNode {
  const rotate = async (value: string | undefined): Promise<void> => {
    await api.network.setCredentials({ ...owner, credentials: { [name]: { value } } });
    onChange(`${name} has its new key.`);
  };
  const remove = async (): Promise<void> => {
    await api.network.removeCredentials({ ...owner, names: [name] });
    onChange('The credential was removed.');
  };
  return (
    <div class="actions">
      <ConfirmButton
        verb="Rotate"
        about={name}
        harmless
        fields={[{ name: 'value', label: 'New key', secret: true }]}
        action={({ value }) => rotate(value)}
      >
        Give <strong>{name}</strong> a new key. It goes to the same hosts, at once, even in the middle of a turn.
      </ConfirmButton>
      <ConfirmButton verb="Remove" about={name} action={remove}>
        Remove the credential <strong>{name}</strong>? Connections that use it are cut, and its key cannot be read back.
        {owner.conversationId && ' If the agent has one of this name, that takes its place.'}
      </ConfirmButton>
    </div>
  );
}

export function CredentialList({ credentials, ...props }: Props): VNode | null {
  const sorted = Object.entries(credentials).sort(([a], [b]) => a.localeCompare(b));
  if (sorted.length === 0) return null;
  return (
    <ul class="card entries" aria-label="Credentials">
      {sorted.map(([name, { hosts, header }]) => (
        <li key={name}>
          <div>
            <code>{name}</code>
            <small>
              For {hosts.join(', ')}, in {header || 'Authorization'}
            </small>
          </div>
          <Actions name={name} {...props} />
        </li>
      ))}
    </ul>
  );
}
