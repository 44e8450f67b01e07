import { present } from '../../client/api.js';
import { SecretsKey } from '../../shared/api.js';
import { outsideTenant } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { say, sayFields, sayJson } from '../output.js';

type Flags = ConnectFlags & { json?: boolean };

export async function show(flags: Flags): Promise<void> {
  const key = present((await outsideTenant(flags, ({ api }) => api.keys.getKey({}))).key);
  sayKey(key, 'No backup holds this file, and restoring one needs it. Keep a copy apart from your backups.', flags);
}

export function rotate(flags: Flags): Promise<void> {
  return outsideTenant(flags, async ({ api }) => {
    const before = present((await api.keys.getKey({})).key);
    const key = present((await api.keys.rotateKey({})).key);
    const outcome =
      key.id === before.id
        ? 'The key is the same as before. To change it, put a new one first in the file of every coordinator, and run this again.'
        : `Every secret is now encrypted with this key. Copy the file again, and keep ${before.id} in it for as long as you keep older backups.`;
    sayKey(key, outcome, flags);
  });
}

function sayKey(key: SecretsKey, advice: string, { json }: Flags): void {
  if (json) return sayJson(SecretsKey.toJSON(key));
  sayFields({ 'Key in use': key.id, File: key.file, 'Other keys': key.otherIds.join(', ') });
  say(`\n${advice}`);
}
