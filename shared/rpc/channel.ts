import * as grpc from '@grpc/grpc-js';
import { CasuloError, messageOf } from '../errors.js';
import { WINDOW_BYTES } from '../limits.js';
import type { Peer } from './connection.js';
import {
  decodeMessage,
  encode,
  encodeAll,
  type Given,
  type Method,
  pathOf,
  type Service,
  type Whole,
} from './definition.js';
import { Pool } from './pool.js';
import { cancelled, fromStatus } from './status.js';
import { withOneMessageAhead, writeAll } from './streams.js';
import { UPLOADS_HEADER, WideWindows } from './windows.js';
import type { Wire } from './wire.js';
import { Wires } from './wires.js';

export type { Trust } from './connection.js';

/** HTTP/2's own default. */
const NARROW_WINDOW_BYTES = 65_535;

/**
 * These go on a wire while few of them are open: those that carry bytes in bulk, and those that every turn waits for.
 * Calls on wires can overtake each other, so input to a terminal is not among them.
 */
const ON_WIRES = new Set([
  ...['Exec', 'Attach', 'Run', 'Follow', 'ReadFile', 'WriteFile', 'Tunnel'],
  ...['BeginTurn', 'Start', 'PrepareShell', 'EndTurn', 'Measure', 'ReleaseTurn'],
]);

export interface CallOptions {
  signal?: AbortSignal;
  timeoutMs?: number;
}

/** The token is in place of the channel's own. */
type Options = CallOptions & { token?: string };

type Caller<M extends Method> = (
  request: M['requestStream'] extends true
    ? AsyncIterable<Given<M['requestType']>> | Iterable<Given<M['requestType']>>
    : Given<M['requestType']>,
  options?: CallOptions,
) => M['responseStream'] extends true ? AsyncIterable<Whole<M['responseType']>> : Promise<Whole<M['responseType']>>;

/** A service as plain functions, which throw a CasuloError when refused. */
export type Stub<S extends Service> = { [Name in keyof S['methods']]: Caller<S['methods'][Name]> };

export interface ChannelOptions extends Omit<Peer, 'heard'> {
  token?: string;
  /** Sent with every call. */
  headers?: Record<string, string>;
  /** For unary calls that set none. */
  timeoutMs?: number;
  /** Makes the error for a connection that failed or broke. */
  unreachable: (details: string) => CasuloError;
  /** For a peer that is not trusted: how large each answer may be, and what to make of its refusals. */
  untrusted?: { mostBytes(method: string): number; refusal(error: CasuloError): CasuloError };
}

type Messages = AsyncIterable<unknown> | Iterable<unknown>;

/** The way to one peer, over as many connections as its calls need. */
export class Channel {
  private readonly metadata = new grpc.Metadata();
  /** Wide uploads have connections of their own. windows.ts says why. */
  private readonly pools: Record<'wide' | 'narrow' | 'uploads', Pool>;
  private readonly windows = new WideWindows();
  private readonly wires: Wires;
  private heard = 0;
  private closed = false;

  constructor(private readonly options: ChannelOptions) {
    const { token } = options;
    if (token !== undefined) {
      checkToken(token);
      this.metadata.set('authorization', `Bearer ${token}`);
    }
    for (const [name, value] of Object.entries(options.headers ?? {})) this.metadata.set(name, value);
    const peer = { ...options, heard: () => this.heard };
    this.wires = new Wires(peer, options.unreachable);
    this.pools = {
      wide: new Pool(peer, WINDOW_BYTES),
      narrow: new Pool(peer, NARROW_WINDOW_BYTES),
      uploads: new Pool(peer, NARROW_WINDOW_BYTES),
    };
  }

  stub<S extends Service>(service: S, token?: string): Stub<S> {
    const callers = Object.entries(service.methods).map(([name, method]) => {
      const path = pathOf(service, method);
      const caller = (request: unknown, given: CallOptions = {}): unknown => {
        const options = { ...given, token };
        return ON_WIRES.has(method.name)
          ? this.wired(path, method, request, options)
          : this[method.responseStream ? 'stream' : 'ask'](path, method, request, options);
      };
      return [name, caller];
    });
    return Object.fromEntries(callers) as Stub<S>;
  }

  /** Ends the open calls too. */
  close(): void {
    this.closed = true;
    for (const pool of Object.values(this.pools)) pool.close();
    this.wires.close();
  }

  private wired(path: string, method: Method, request: unknown, options: Options): unknown {
    const answers = this.onWire(path, method, request, options);
    return method.responseStream ? answers : onlyAnswer(answers);
  }

  /** Uses gRPC if there is no wire to be had. */
  private async *onWire(path: string, method: Method, request: unknown, options: Options): AsyncGenerator {
    const { signal } = options;
    const deadlineAt = performance.now() + (this.timeoutOf(method, options) ?? Infinity);
    const [, , decode] = this.head(path, method, signal);
    let window = this.windows.take(method.name, (request as { computerId?: string }).computerId ?? '');
    let wire: Wire | undefined;
    const giveBack = (): void => (window = void window?.());
    let ownFailure: unknown;
    async function* requests(): AsyncGenerator<Buffer> {
      try {
        yield* encodeAll(method.requestType, request as Messages);
      } catch (error) {
        throw (ownFailure = error);
      }
    }
    try {
      wire = window && (await this.wires.take(deadlineAt, signal));
      if (wire) {
        // Whoever cancels a stream may never come back to it.
        wire.socket.once('close', giveBack);
        const call = {
          ...{ path, signal, deadlineAt, headers: this.metadataOf(options).getMap() as Record<string, string> },
          requests: method.requestStream ? requests() : encodeAll(method.requestType, [request]),
          mostBytes: this.options.untrusted?.mostBytes(method.name) ?? Infinity,
        };
        for await (const bytes of this.wires.call(wire, call)) yield decode(bytes);
        return;
      }
    } catch (error) {
      if (error === ownFailure) throw error;
      if (signal?.aborted) throw cancelled();
      const refusal = error instanceof CasuloError ? error : this.options.unreachable(messageOf(error));
      throw this.options.untrusted?.refusal(refusal) ?? refusal;
    } finally {
      wire?.socket.off('close', giveBack);
      giveBack();
    }
    if (method.responseStream) yield* this.stream(path, method, request, options);
    else yield await this.ask(path, method, request, options);
  }

  private async ask(path: string, method: Method, request: unknown, options: Options): Promise<unknown> {
    const timeoutMs = this.timeoutOf(method, options);
    const head = this.head(path, method, options.signal);
    return new Promise((resolve, reject) => {
      const done = (error: grpc.ServiceError | null, response: unknown): void =>
        error ? reject(this.convert(error, options.signal)) : resolve(response);
      const call = this.start(method, options, (client, metadata) =>
        method.requestStream
          ? client.makeClientStreamRequest(...head, metadata, deadline(timeoutMs), done)
          : client.makeUnaryRequest(...head, request, metadata, deadline(timeoutMs), done),
      );
      if (method.requestStream) send(request as Messages, call as grpc.ClientWritableStream<unknown>, reject);
    });
  }

  private async *stream(path: string, method: Method, request: unknown, options: Options): AsyncGenerator {
    const head = this.head(path, method, options.signal);
    const { computerId: group } = request as { computerId?: string };
    const call: grpc.ClientReadableStream<unknown> = this.start(method, { ...options, group }, (client, metadata) =>
      method.requestStream
        ? client.makeBidiStreamRequest(...head, metadata, deadline(options.timeoutMs))
        : client.makeServerStreamRequest(...head, request, metadata, deadline(options.timeoutMs)),
    );
    let sendFailure: Error | undefined;
    if (method.requestStream)
      send(request as Messages, call as grpc.ClientDuplexStream<unknown, unknown>, (error) => (sendFailure = error));
    // Cancelling raises an error, by which time nobody may be reading.
    call.on('error', () => undefined);
    let finished = false;
    call.once('status', () => (finished = true));
    try {
      yield* call;
    } catch (error) {
      throw sendFailure ?? this.convert(error as grpc.ServiceError, options.signal);
    } finally {
      if (!finished) call.cancel();
    }
  }

  private metadataOf({ token }: Options): grpc.Metadata {
    if (token === undefined) return this.metadata;
    const metadata = this.metadata.clone();
    metadata.set('authorization', `Bearer ${token}`);
    return metadata;
  }

  private timeoutOf({ requestStream, responseStream }: Method, { timeoutMs }: Options): number | undefined {
    return timeoutMs ?? (requestStream || responseStream ? undefined : this.options.timeoutMs);
  }

  private head(
    path: string,
    method: Method,
    signal?: AbortSignal,
  ): [string, (message: unknown) => Buffer, (bytes: Buffer) => unknown] {
    if (signal?.aborted) throw cancelled();
    if (this.closed) throw this.options.unreachable('the connection was closed');
    const mostBytes = this.options.untrusted?.mostBytes(method.name) ?? Infinity;
    const decode = (bytes: Buffer): unknown => {
      this.heard++;
      if (bytes.length > mostBytes) throw new Error('the answer is too large');
      return decodeMessage(method.responseType, bytes);
    };
    return [path, (message) => encode(method.requestType, message), decode];
  }

  /** Makes the call on a connection that suits it, and cancels it when the signal aborts. */
  private start<Call extends grpc.Call>(
    { name, requestStream, responseStream }: Method,
    { signal, token, group = '' }: Options & { group?: string },
    make: (client: grpc.Client, metadata: grpc.Metadata) => Call,
  ): Call {
    const streams = requestStream || responseStream;
    const giveBack = streams ? this.windows.take(name, group) : undefined;
    let [pool, metadata] = [streams && !giveBack ? this.pools.narrow : this.pools.wide, this.metadataOf({ token })];
    if (giveBack && !responseStream) {
      [pool, metadata] = [this.pools.uploads, metadata.clone()];
      metadata.set(UPLOADS_HEADER, '1');
    }
    const call = pool.start(responseStream, (client) => withOneMessageAhead(() => make(client, metadata)));
    const cancel = (): void => call.cancel();
    signal?.addEventListener('abort', cancel);
    call.once('status', () => {
      signal?.removeEventListener('abort', cancel);
      giveBack?.();
    });
    return call;
  }

  private convert(error: grpc.ServiceError, signal?: AbortSignal): CasuloError {
    if (signal?.aborted) return cancelled();
    const refusal = fromStatus(error, this.options.unreachable);
    return this.options.untrusted?.refusal(refusal) ?? refusal;
  }
}

async function onlyAnswer(answers: AsyncIterable<unknown>): Promise<unknown> {
  let answer: unknown;
  for await (const each of answers) {
    if (answer) break;
    answer = each;
  }
  if (answer) return answer;
  throw new CasuloError('UNAVAILABLE', 'The call ended without an answer.');
}

function checkToken(token: string): void {
  if (/^[!-~]+$/.test(token)) return;
  throw new CasuloError('UNAUTHENTICATED', 'The token is empty, or holds a space or a character beyond ASCII.');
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
