// The only import of `nats`, whose successor has another name.
export {
  AckPolicy,
  connect as connectNats,
  type Consumer,
  DeliverPolicy,
  type JetStreamClient,
  type JetStreamManager,
  type JsMsg,
  nanos,
  type NatsConnection,
  NatsError,
  StorageType,
} from 'nats';
import { readFileSync } from 'node:fs';
import { checkServerIdentity, type ConnectionOptions as TlsOptions, rootCertificates } from 'node:tls';
import { type ConnectionOptions, credsAuthenticator } from 'nats';

export interface NatsAddress {
  /** Several, between commas, name the servers of one cluster. */
  url: string;
  token?: string;
  /** A user's JWT and seed. It is read for each connection, so it can be renewed in place. */
  credsFile?: string;
  /** A certificate to trust beside the public authorities, and the name to expect if not the URL's. */
  tls?: { caFile?: string; serverName?: string };
}

export function natsOptions(address: NatsAddress): ConnectionOptions {
  const urls = address.url.split(',').map((each) => new URL(each));
  const secure = urls[0]?.protocol === 'tls:' || address.tls;
  return {
    servers: urls.map(({ host }) => host),
    ...credentialsOf(address, urls[0]),
    ...(secure && { tls: tlsOptions(address, urls) as ConnectionOptions['tls'] }),
  };
}

/** Throws unless the file holds a JWT and a seed that signs. */
export function checkCredsFile(path: string): void {
  credsAuthenticator(readFileSync(path))('nonce');
}

/** The library ignores credentials in a URL, though NATS's other clients take them. */
function credentialsOf({ token, credsFile }: NatsAddress, url?: URL): ConnectionOptions {
  if (credsFile) return { authenticator: credsAuthenticator(() => readFileSync(credsFile)) };
  const [user, pass] = [decodeURIComponent(url?.username ?? ''), decodeURIComponent(url?.password ?? '')];
  return pass ? { user, pass } : { token: token ?? (user || undefined) };
}

/** The library hands these to Node. */
function tlsOptions({ tls: { caFile, serverName } = {} }: NatsAddress, urls: URL[]): TlsOptions {
  const hosts = urls.map(({ hostname }) => hostname.replace(/^\[|\]$/g, ''));
  return {
    ...(caFile && { ca: [...rootCertificates, readFileSync(caFile)], allowPartialTrustChain: true }),
    checkServerIdentity(name, certificate) {
      // For a server that is given by its address, the library's name is "localhost".
      const names = serverName ? [serverName] : name === 'localhost' ? [...hosts, name] : [name];
      const errors = names.map((each) => checkServerIdentity(each, certificate));
      return errors.includes(undefined) ? undefined : errors[0];
    },
  };
}
