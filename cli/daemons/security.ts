import { readFileSync } from 'node:fs';
import { createSecureContext } from 'node:tls';
import { messageOf, SetupError } from '../../shared/errors.js';
import type { ListenerSecurity } from '../../shared/rpc/listen.js';
import type { SecurityFlags } from '../flags.js';

export function securityOf({ tlsCert, tlsKey, insecure = false }: SecurityFlags): ListenerSecurity {
  if (!tlsCert && !tlsKey) return { insecure };
  if (!tlsCert || !tlsKey) throw new SetupError('--tls-cert and --tls-key go together. Give both.');
  const tls = { cert: readFileSync(tlsCert), key: readFileSync(tlsKey) };
  try {
    createSecureContext(tls);
  } catch (error) {
    throw new SetupError(`--tls-cert and --tls-key must be a PEM certificate and its key: ${messageOf(error)}`);
  }
  return { insecure, tls };
}
