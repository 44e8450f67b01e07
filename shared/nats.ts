// The only import of `nats`, whose successor has another name.
export {
  AckPolicy,
  connect as connectNats,
  type Consumer,
  DeliverPolicy,
  nanos,
  type NatsConnection,
  NatsError,
  StorageType,
} from 'nats';
import type { ConnectionOptions } from 'nats';

export interface NatsAddress {
  /** Several, between commas, name the servers of one cluster. */
  url: string;
  token?: string;
}

/** The library ignores credentials in a URL, though NATS's other clients take them. */
export function natsOptions({ url, token }: NatsAddress): ConnectionOptions {
  const [first = '', ...others] = url.split(',');
  const { protocol, host, username, password } = new URL(first);
  const [user, pass] = [decodeURIComponent(username), decodeURIComponent(password)];
  return {
    servers: [host, ...others.map((other) => new URL(other).host)],
    ...(pass ? { user, pass } : { token: token ?? (user || undefined) }),
    ...(protocol === 'tls:' && { tls: {} }),
  };
}
