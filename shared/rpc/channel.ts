import { isIP } from 'node:net';
import { checkServerIdentity } from 'node:tls';
import * as grpc from '@grpc/grpc-js';
import { CasuloError } from '../errors.js';
import { LIMITS, WINDOW_BYTES } from '../limits.js';
import { decodeMessage, encode, type Given, type Method, pathOf, type Service, type Whole } from './definition.js';
import { parseEndpoint, UPLOADS_HEADER } from './listen.js';
import { cancelled, fromStatus } from './status.js';
import { writeAll } from './streams.js';

export interface CallOptions {
  signal?: AbortSignal;
  timeoutMs?: number;
}

type Caller<M extends Method> = (
  request: M['requestStream'] extends true
    ? AsyncIterable<Given<M['requestType']>> | Iterable<Given<M['requestType']>>
    : Given<M['requestType']>,
  options?: CallOptions,
) => M['responseStream'] extends true ? AsyncIterable<Whole<M['responseType']>> : Promise<Whole<M['responseType']>>;

/** A service as plain functions, which throw a CasuloError when refused. */
export type Stub<S extends Service> = { [Name in keyof S['methods']]: Caller<S['methods'][Name]> };

export interface Trust {
  /** Unset: the system's authorities. */
  ca?: Buffer | string;
  /** The name that the certificate must have, if not the address's. */
  serverName?: string;
  /** This side's own certificate and key, for mutual TLS. */
  cert?: string;
  key?: string;
}

export interface ChannelOptions {
  address: string;
  token?: string;
  /** Unset: plaintext. */
  tls?: Trust;
  /** How long the peer has to answer a ping or a new connection. Unset: for ever, as for a peer that may be frozen. */
  keepaliveMs?: number;
  /** For unary calls that set none. */
  timeoutMs?: number;
  /** Makes the error for a connection that failed or broke. */
  unreachable: (details: string) => CasuloError;
  /** For a peer that is not trusted: how large each answer may be, and what to make of its refusals. */
  wary?: { mostBytes(method: string): number; refusal(error: CasuloError): CasuloError };
}

type Messages = AsyncIterable<unknown> | Iterable<unknown>;

/** One connection, which comes back by itself, and a second once there is an upload. `widenWindows` says why. */
export class Channel {
  private client: grpc.Client;
  private readonly metadata = new grpc.Metadata();
  private readonly open = new Set<grpc.Call>();
  private uploads?: Channel;
  private connecting = false;
  private closed = false;

  constructor(private readonly options: ChannelOptions) {
    const { token } = options;
    if (token !== undefined) {
      checkToken(token);
      this.metadata.set('authorization', `Bearer ${token}`);
    }
    this.client = createClient(options);
  }

  stub<S extends Service>(service: S): Stub<S> {
    const callers = Object.entries(service.methods).map(([name, method]) => {
      const path = pathOf(service, method);
      const caller = (request: unknown, options: CallOptions = {}): unknown =>
        method.responseStream
          ? this.stream(path, method, request, options)
          : (method.requestStream ? this.forUploads() : this).ask(path, method, request, options);
      return [name, caller];
    });
    return Object.fromEntries(callers) as Stub<S>;
  }

  /** Ends the open calls too, which grpc-js would leave running. */
  close(): void {
    this.closed = true;
    this.hangUp();
    this.uploads?.close();
  }

  private forUploads(): Channel {
    if (this.closed) return this;
    this.uploads ??= new Channel(this.options);
    this.uploads.metadata.set(UPLOADS_HEADER, '1');
    return this.uploads;
  }

  private hangUp(): void {
    for (const call of this.open) call.cancel();
    this.client.close();
  }

  /** grpc-js waits for ever on a frozen peer's greeting, and for minutes on a cut network, with calls queued behind. */
  private limitConnecting(): void {
    const { keepaliveMs } = this.options;
    if (!keepaliveMs || this.connecting) return;
    if (this.client.getChannel().getConnectivityState(false) === grpc.connectivityState.READY) return;
    this.connecting = true;
    this.client.waitForReady(Date.now() + keepaliveMs, (error) => {
      this.connecting = false;
      if (!error || this.closed) return;
      this.hangUp();
      this.client = createClient(this.options);
    });
  }

  private async ask(path: string, method: Method, request: unknown, options: CallOptions): Promise<unknown> {
    const timeoutMs = options.timeoutMs ?? (method.requestStream ? undefined : this.options.timeoutMs);
    const head = this.head(path, method, options.signal);
    let untrack = (): void => undefined;
    try {
      return await new Promise((resolve, reject) => {
        const done = (error: grpc.ServiceError | null, response: unknown): void =>
          error ? reject(this.convert(error, options.signal)) : resolve(response);
        if (method.requestStream) {
          const call = this.client.makeClientStreamRequest(...head, this.metadata, deadline(timeoutMs), done);
          untrack = this.track(call, options.signal);
          send(request as Messages, call, reject);
        } else {
          const call = this.client.makeUnaryRequest(...head, request, this.metadata, deadline(timeoutMs), done);
          untrack = this.track(call, options.signal);
        }
      });
    } finally {
      untrack();
    }
  }

  private async *stream(path: string, method: Method, request: unknown, options: CallOptions): AsyncGenerator {
    const head = this.head(path, method, options.signal);
    let call: grpc.ClientReadableStream<unknown>;
    let sendFailure: Error | undefined;
    if (method.requestStream) {
      const duplex = this.client.makeBidiStreamRequest(...head, this.metadata, deadline(options.timeoutMs));
      send(request as Messages, duplex, (error) => (sendFailure = error));
      call = duplex;
    } else {
      call = this.client.makeServerStreamRequest(...head, request, this.metadata, deadline(options.timeoutMs));
    }
    // Cancelling raises an error, by which time nobody may be reading.
    call.on('error', () => undefined);
    let finished = false;
    call.once('status', () => (finished = true));
    const untrack = this.track(call, options.signal);
    try {
      yield* call;
    } catch (error) {
      throw sendFailure ?? this.convert(error as grpc.ServiceError, options.signal);
    } finally {
      untrack();
      if (!finished) call.cancel();
    }
  }

  private head(
    path: string,
    method: Method,
    signal?: AbortSignal,
  ): [string, (message: unknown) => Buffer, (bytes: Buffer) => unknown] {
    if (signal?.aborted) throw cancelled();
    if (this.closed) throw this.options.unreachable('the connection was closed');
    this.limitConnecting();
    const mostBytes = this.options.wary?.mostBytes(method.name) ?? Infinity;
    const decode = (bytes: Buffer): unknown => {
      if (bytes.length > mostBytes) throw new Error('the answer is too large');
      return decodeMessage(method.responseType, bytes);
    };
    return [path, (message) => encode(method.requestType, message), decode];
  }

  private track(call: grpc.Call, signal?: AbortSignal): () => void {
    const cancel = (): void => call.cancel();
    this.open.add(call);
    signal?.addEventListener('abort', cancel);
    return () => {
      this.open.delete(call);
      signal?.removeEventListener('abort', cancel);
    };
  }

  private convert(error: grpc.ServiceError, signal?: AbortSignal): CasuloError {
    if (signal?.aborted) return cancelled();
    const refusal = fromStatus(error, this.options.unreachable);
    return this.options.wary?.refusal(refusal) ?? refusal;
  }
}

function checkToken(token: string): void {
  if (/^[!-~]+$/.test(token)) return;
  throw new CasuloError('UNAUTHENTICATED', 'The token is empty, or holds a space or a character beyond ASCII.');
}

function createClient({ address, tls, keepaliveMs }: ChannelOptions): grpc.Client {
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
    'grpc-node.flow_control_window': WINDOW_BYTES,
    ...(keepaliveMs && { 'grpc.keepalive_time_ms': keepaliveMs, 'grpc.keepalive_timeout_ms': keepaliveMs }),
  });
}

function deadline(timeoutMs: number | undefined): grpc.CallOptions {
  return timeoutMs === undefined ? {} : { deadline: Date.now() + timeoutMs };
}

function send(messages: Messages, call: grpc.ClientWritableStream<unknown>, fail: (error: Error) => void): void {
  const finished = new AbortController();
  call.once('status', () => finished.abort());
  writeAll(messages, call, finished.signal).then(
    () => call.end(),
    (error: Error) => {
      fail(error);
      call.cancel();
    },
  );
}
