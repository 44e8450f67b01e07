import { isIP } from 'node:net';
import { checkServerIdentity } from 'node:tls';
import * as grpc from '@grpc/grpc-js';
import { LIMITS } from '../limits.js';
import { parseEndpoint } from './listen.js';

export interface Trust {
  /** Unset: the system's authorities. */
  ca?: Buffer | string;
  /** The name that the certificate must have, if not the address's. */
  serverName?: string;
  /** This side's own certificate and key, for mutual TLS. */
  cert?: string;
  key?: string;
}

export interface Peer {
  address: string;
  /** Unset: plaintext. */
  tls?: Trust;
  /** How long the peer has to answer a ping or a new connection. Unset: for ever, as for a peer that may be frozen. */
  keepaliveMs?: number;
  /** How many messages it has sent so far, on any connection. */
  heard(): number;
}

/** One HTTP/2 connection, which comes back by itself. */
export class Connection {
  readonly calls = new Set<grpc.Call>();
  private client: grpc.Client;
  private connecting = false;
  private closed = false;

  constructor(
    private readonly peer: Peer,
    /** How much of each call's answers may be on its way. */
    private readonly windowBytes: number,
  ) {
    this.client = createClient(peer, windowBytes);
  }

  start<Call extends grpc.Call>(make: (client: grpc.Client) => Call): Call {
    this.limitConnecting();
    const call = make(this.client);
    this.calls.add(call);
    call.once('status', () => this.calls.delete(call));
    return call;
  }

  close(): void {
    this.closed = true;
    this.hangUp();
  }

  /** Ends the open calls too, which grpc-js would leave running. */
  private hangUp(): void {
    for (const call of this.calls) call.cancel();
    this.client.close();
  }

  /** grpc-js waits for ever on a frozen peer's greeting, and for minutes on a cut network, with calls queued behind. */
  private limitConnecting(): void {
    const { keepaliveMs } = this.peer;
    if (!keepaliveMs || this.connecting) return;
    if (this.client.getChannel().getConnectivityState(false) === grpc.connectivityState.READY) return;
    this.connecting = true;
    const heard = this.peer.heard();
    this.client.waitForReady(Date.now() + keepaliveMs, (error) => {
      this.connecting = false;
      if (!error || this.closed) return;
      // A peer that answers on other connections is only busy.
      if (this.peer.heard() > heard) return this.limitConnecting();
      this.hangUp();
      this.client = createClient(this.peer, this.windowBytes);
    });
  }
}

function createClient({ address, tls, keepaliveMs }: Peer, windowBytes: number): grpc.Client {
  const name = tls?.serverName ?? parseEndpoint(address)?.host ?? address;
  const bytes = (pem?: Buffer | string): Buffer | null => (pem ? Buffer.from(pem) : null);
  const credentials = tls
    ? grpc.credentials.createSsl(bytes(tls.ca), bytes(tls.key), bytes(tls.cert), {
        checkServerIdentity: (_, peer) => checkServerIdentity(name, peer),
      })
    : grpc.credentials.createInsecure();
  return new grpc.Client(address, credentials, {
    // TLS allows no IP address as the name that a client asks for. The certificate is still checked against it.
    ...(tls && { 'grpc.ssl_target_name_override': isIP(name) ? 'casulo' : name }),
    'grpc.enable_http_proxy': 0,
    'grpc.enable_channelz': 0,
    'grpc.enable_retries': 0,
    'grpc.service_config_disable_resolution': 1,
    'grpc.use_local_subchannel_pool': 1,
    'grpc.initial_reconnect_backoff_ms': 100,
    'grpc.max_reconnect_backoff_ms': 1000,
    'grpc.max_send_message_length': LIMITS.messageBytes,
    'grpc-node.flow_control_window': windowBytes,
    ...(keepaliveMs && { 'grpc.keepalive_time_ms': keepaliveMs, 'grpc.keepalive_timeout_ms': keepaliveMs }),
  });
}
