// nice-grpc would replace this file, and docs/performance.md says why it does not.
import type * as grpc from '@grpc/grpc-js';
import { CasuloError, messageOf, type Reason } from '../errors.js';
import { type Call, fromGrpc, type GrpcCall, type Incoming } from './call.js';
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
import { cancelled } from './status.js';
import { firstAndRest } from './streams.js';
import { wireServerOf } from './wire-server.js';

type Handler<M extends Method, Caller> = (
  request: M['requestStream'] extends true ? AsyncIterable<Whole<M['requestType']>> : Whole<M['requestType']>,
  /** Aborts when the caller has gone. */
  signal: AbortSignal,
  /** Who the guard says that it is. */
  caller: Caller,
) => M['responseStream'] extends true
  ? AsyncIterable<Given<M['responseType']>>
  : Promise<Given<M['responseType']>> | Given<M['responseType']>;

/** A service as plain functions, which throw a CasuloError to refuse. */
export type Handlers<S extends Service, Caller = string> = {
  [Name in keyof S['methods']]: Handler<S['methods'][Name], Caller>;
};

export interface Pass<Caller = string> {
  caller: Caller;
  /** Aborts, with the error to end the call with, once the caller is no longer welcome. */
  withdrawn?: AbortSignal;
}

/** Throws unless the call may go on. */
export type Guard<Caller = string> = (call: Incoming, method: string) => Pass<Caller>;

export interface ServeOptions<Caller = string> {
  guard?: Guard<Caller>;
  /** Told of a call that the guard let in. Returns what to tell of its end, with the reason if it failed. */
  onCall?(method: Method, caller: Caller): (reason?: Reason) => void;
  /** Told of an error that is no CasuloError. The caller hears only that there was one. */
  onFault: (error: unknown, method: string) => void;
}

export type AnyHandler<Caller = string> = (request: unknown, signal: AbortSignal, caller: Caller) => unknown;

/** The token in the value of an `authorization` header. */
export function bearerOf(header: unknown): string {
  const token = /^bearer +(.*)$/i.exec(String(header))?.[1];
  if (token !== undefined) return token;
  throw new CasuloError('UNAUTHENTICATED', 'The call has no token. Send "authorization: Bearer <token>".');
}

/** Serves a service on some server. */
export type Offer = <S extends Service>(service: S, handlers: Handlers<S>, options: ServeOptions) => void;

export function offerOn(server: grpc.Server): Offer {
  return (service, handlers, options) => serve(server, service, handlers, options);
}

export function serve<S extends Service, Caller = string>(
  server: grpc.Server,
  service: S,
  handlers: Handlers<S, Caller>,
  options: ServeOptions<Caller>,
): void {
  const definition: Record<string, grpc.MethodDefinition<Buffer, Buffer>> = {};
  const implementation: grpc.UntypedServiceImplementation = {};
  const same = (bytes: Buffer): Buffer => bytes;
  for (const [name, method] of Object.entries(service.methods)) {
    definition[name] = {
      path: pathOf(service, method),
      requestStream: method.requestStream,
      responseStream: method.responseStream,
      // Requests are decoded after the guard, where a bad one can get a reason.
      requestDeserialize: same,
      requestSerialize: same,
      responseSerialize: same,
      responseDeserialize: same,
    };
    const route = (call: Call): Promise<void> => answer(method, handlers[name] as AnyHandler<Caller>, options, call);
    implementation[name] = (call: unknown, reply?: grpc.sendUnaryData<Buffer>): void =>
      void route(fromGrpc(call as GrpcCall, reply));
    wireServerOf(server).routes.set(pathOf(service, method), route);
  }
  server.addService(definition, implementation);
}

async function answer<Caller>(
  method: Method,
  handler: AnyHandler<Caller>,
  options: ServeOptions<Caller>,
  call: Call,
): Promise<void> {
  const gone = new AbortController();
  const abort = (): void => gone.abort();
  let pass: Pass<Caller> | undefined;
  let ended: ((reason?: Reason) => void) | undefined;
  let failure: CasuloError | undefined;
  const refuse = (error: CasuloError): void => call.end((failure = error));
  const withdraw = (): void => {
    refuse(pass?.withdrawn?.reason as CasuloError);
    abort();
  };
  call.onGone(abort);
  try {
    // Before the guard, since a caller may hold its request back until its token is revoked.
    const bytes = method.requestStream ? undefined : (call.request ?? (await onlyRequest(call)));
    pass = options.guard?.(call, method.name);
    const caller = (pass?.caller ?? '') as Caller;
    ended = options.onCall?.(method, caller);
    if (method.requestStream || method.responseStream) pass?.withdrawn?.addEventListener('abort', withdraw);
    const request = bytes ? decode(method, bytes) : readAll(method, call);
    const response = handler(request, gone.signal, caller);
    const messages = method.responseStream
      ? encodeAll(method.responseType, response as AsyncIterable<unknown>)
      : [encode(method.responseType, await response)];
    await call.send(messages, gone.signal);
    if (!failure) call.end();
  } catch (error) {
    if (gone.signal.aborted) return;
    refuse(refusalFor(error, method, options));
  } finally {
    pass?.withdrawn?.removeEventListener('abort', withdraw);
    ended?.(failure?.reason ?? (gone.signal.aborted ? 'CANCELLED' : undefined));
  }
}

/** What the caller is told of an error that a handler threw. */
export function refusalFor(error: unknown, method: Method, options: Pick<ServeOptions, 'onFault'>): CasuloError {
  if (error instanceof CasuloError) return error;
  options.onFault(error, method.name);
  return new CasuloError('INTERNAL', `${method.name} failed. The log says why.`);
}

export function decode(method: Method, bytes: Buffer): unknown {
  try {
    return decodeMessage(method.requestType, bytes);
  } catch (error) {
    throw new CasuloError('INVALID_ARGUMENT', `The ${method.name} request cannot be read: ${messageOf(error)}.`);
  }
}

async function* readAll(method: Method, call: Call): AsyncGenerator {
  try {
    for await (const bytes of call.requests()) yield decode(method, bytes);
  } catch (error) {
    throw error instanceof CasuloError ? error : cancelled();
  }
}

async function onlyRequest(call: Call): Promise<Buffer> {
  const [request] = await firstAndRest(call.requests());
  if (request) return request;
  throw new CasuloError('INVALID_ARGUMENT', 'The call has no request.');
}
