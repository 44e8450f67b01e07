import { createHash, timingSafeEqual } from 'node:crypto';
import type { Readable, Writable } from 'node:stream';
import type * as grpc from '@grpc/grpc-js';
import { CasuloError, messageOf } from '../errors.js';
import { encode, type Given, type Method, pathOf, type Service, type Whole } from './definition.js';
import { cancelled, toStatus } from './status.js';
import { writeAll } from './streams.js';

type Handler<M extends Method> = (
  request: M['requestStream'] extends true ? AsyncIterable<Whole<M['requestType']>> : Whole<M['requestType']>,
  /** Aborts when the caller has gone. */
  signal: AbortSignal,
) => M['responseStream'] extends true
  ? AsyncIterable<Given<M['responseType']>>
  : Promise<Given<M['responseType']>> | Given<M['responseType']>;

/** A service as plain functions, which throw a CasuloError to refuse. */
export type Handlers<S extends Service> = { [Name in keyof S['methods']]: Handler<S['methods'][Name]> };

/** Throws unless the call may go on. */
export type Guard = (metadata: grpc.Metadata) => void;

export interface ServeOptions {
  guard?: Guard;
  /** Told of an error that is no CasuloError. The caller hears only that there was one. */
  onFault(error: unknown, method: string): void;
}

type Call = grpc.ServerUnaryCall<Buffer, Buffer> & Readable & Writable;
type AnyHandler = (request: unknown, signal: AbortSignal) => unknown;

export function bearerGuard(token: string): Guard {
  const digest = (text: string): Buffer => createHash('sha256').update(text).digest();
  const expected = digest(token);
  return (metadata) => {
    const given = /^bearer +(.*)$/i.exec(String(metadata.get('authorization')[0]))?.[1];
    if (given === undefined) {
      throw new CasuloError('UNAUTHENTICATED', 'The call has no token. Send "authorization: Bearer <token>".');
    }
    if (!timingSafeEqual(digest(given), expected)) {
      throw new CasuloError('UNAUTHENTICATED', "The token is wrong. Take it from the coordinator's data folder.");
    }
  };
}

export function serve<S extends Service>(
  server: grpc.Server,
  service: S,
  handlers: Handlers<S>,
  options: ServeOptions,
): void {
  const definition: Record<string, grpc.MethodDefinition<Buffer, unknown>> = {};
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
      responseSerialize: (message) => encode(method.responseType, message),
      responseDeserialize: same,
    };
    implementation[name] = (call: unknown, reply?: grpc.sendUnaryData<unknown>): void =>
      void answer(method, handlers[name] as AnyHandler, options, call as Call, reply);
  }
  server.addService(definition, implementation);
}

async function answer(
  method: Method,
  handler: AnyHandler,
  options: ServeOptions,
  call: Call,
  reply?: grpc.sendUnaryData<unknown>,
): Promise<void> {
  const gone = new AbortController();
  const abort = (): void => gone.abort();
  call.once('cancelled', abort);
  try {
    options.guard?.(call.metadata);
    const request = method.requestStream ? readAll(method, call) : decode(method, call.request);
    const response = handler(request, gone.signal);
    if (reply) {
      reply(null, await response);
    } else {
      await writeAll(response as AsyncIterable<unknown>, call, gone.signal);
      call.end();
    }
  } catch (error) {
    if (gone.signal.aborted) return;
    if (!(error instanceof CasuloError)) options.onFault(error, method.name);
    const status = toStatus(
      error instanceof CasuloError ? error : new CasuloError('INTERNAL', `${method.name} failed. The log says why.`),
    );
    if (reply) reply(status);
    else call.emit('error', status);
  } finally {
    call.off('cancelled', abort);
  }
}

function decode(method: Method, bytes: Buffer): unknown {
  try {
    return method.requestType.decode(bytes);
  } catch (error) {
    throw new CasuloError('INVALID_ARGUMENT', `The ${method.name} request cannot be read: ${messageOf(error)}.`);
  }
}

async function* readAll(method: Method, call: Call): AsyncGenerator {
  try {
    for await (const bytes of call.iterator({ destroyOnReturn: false })) yield decode(method, bytes as Buffer);
  } catch (error) {
    throw error instanceof CasuloError ? error : cancelled();
  }
}
