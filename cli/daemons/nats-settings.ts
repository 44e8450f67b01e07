// From the flags that name a NATS server to its address, and from that to what a subscriber is given.
import { resolve } from 'node:path';
import type { Connection } from '../../shared/connection.js';
import { SetupError } from '../../shared/errors.js';
import { checkCredsFile, type NatsAddress } from '../../shared/nats.js';
import type { NatsFlags } from '../flags.js';

export type NatsAccess = Pick<Connection, 'natsUrl' | 'natsToken' | 'natsCredsFile' | 'natsTls'>;

export function natsAddressOf({ natsUrl, natsToken, natsCreds, natsCa }: NatsFlags): NatsAddress | undefined {
  if (!natsUrl) {
    if (natsCreds || natsCa) throw new SetupError(`${natsCreds ? '--nats-creds' : '--nats-ca'} needs --nats-url.`);
    return undefined;
  }
  if (natsCreds && natsToken) throw new SetupError('Give --nats-creds or --nats-token, not both.');
  try {
    if (natsCreds) checkCredsFile(natsCreds);
  } catch {
    throw new SetupError('--nats-creds takes a file with a user\'s JWT and seed, as "nsc generate creds" prints.');
  }
  return {
    url: natsUrl,
    token: natsToken || undefined,
    credsFile: natsCreds && resolve(natsCreds),
    tls: natsCa ? { caFile: resolve(natsCa) } : undefined,
  };
}

export function natsAccessOf(nats: NatsAddress | undefined): NatsAccess {
  return { natsUrl: nats?.url ?? '', natsToken: nats?.token ?? '', natsCredsFile: nats?.credsFile, natsTls: nats?.tls };
}
