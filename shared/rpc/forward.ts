import { CasuloError } from '../errors.js';
import type { CallOptions, Stub } from './channel.js';
import type { Service } from './definition.js';
import type { Handlers } from './serve.js';
import { firstAndRest, prepend } from './streams.js';

/** A call's only or first message. */
export interface Addressed {
  computerId: string;
  port?: number;
}

type AnyCaller = (request: unknown, options: CallOptions) => unknown;

/** Handlers that pass every call of a service, as it is, to the peer that its first message names. */
export function forward<S extends Service>(service: S, reach: (first: Addressed) => Promise<Stub<S>>): Handlers<S> {
  const handlers = Object.entries(service.methods).map(([name, method]) => {
    /** Wrapped, since a stream of answers must not be awaited. */
    async function call(request: unknown, signal: AbortSignal): Promise<[unknown]> {
      const [first, rest] = method.requestStream ? await firstAndRest(request as AsyncIterable<unknown>) : [request];
      if (!first) throw new CasuloError('INVALID_ARGUMENT', 'The stream had no message.');
      const caller = (await reach(first as Addressed))[name] as AnyCaller;
      return [caller(rest ? prepend(first, rest) : first, { signal })];
    }
    async function* stream(request: unknown, signal: AbortSignal): AsyncGenerator {
      yield* (await call(request, signal))[0] as AsyncIterable<unknown>;
    }
    const ask = async (request: unknown, signal: AbortSignal): Promise<unknown> => (await call(request, signal))[0];
    return [name, method.responseStream ? stream : ask];
  });
  return Object.fromEntries(handlers) as Handlers<S>;
}
