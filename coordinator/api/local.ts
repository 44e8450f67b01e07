import { CasuloError, type Reason } from '../../shared/errors.js';
import type { Given, Method, Service, Whole } from '../../shared/rpc/definition.js';
import { type AnyHandler, refusalFor, type ServeOptions } from '../../shared/rpc/serve.js';
import { cancelled } from '../../shared/rpc/status.js';
import type { Caller, Served } from './gate.js';

type Call<M extends Method> = (
  request: M['requestStream'] extends true ? AsyncIterable<Given<M['requestType']>> : Given<M['requestType']>,
) => M['responseStream'] extends true ? AsyncIterable<Whole<M['responseType']>> : Promise<Whole<M['responseType']>>;

/** A service as plain functions, which throw only a CasuloError. */
export type LocalStub<S extends Service> = { [Name in keyof S['methods']]: Call<S['methods'][Name]> };

/** The API's handlers for callers in this process, under the checks and limits that they have over gRPC. */
export class LocalApi {
  private readonly handlers = new Map<Method, AnyHandler<Caller>>();

  constructor(private readonly options: Omit<ServeOptions<Caller>, 'guard'>) {}

  offer<S extends Service>(service: S, handlers: Served<S>): void {
    for (const [name, method] of Object.entries(service.methods))
      this.handlers.set(method, handlers[name] as AnyHandler<Caller>);
  }

  /** The gate has admitted the caller. The signal cancels every call. */
  stub<S extends Service>(service: S, caller: Caller, signal: AbortSignal): LocalStub<S> {
    const calls = Object.entries(service.methods).map(([name, method]) => [
      name,
      (request: unknown): unknown => this[method.responseStream ? 'stream' : 'unary'](method, request, caller, signal),
    ]);
    return Object.fromEntries(calls) as LocalStub<S>;
  }

  private async unary(method: Method, request: unknown, caller: Caller, signal: AbortSignal): Promise<unknown> {
    const ended = this.options.onCall?.(method, caller);
    let refusal: CasuloError | undefined;
    try {
      return method.responseType.fromPartial((await this.handle(method, request, caller, signal)) as never);
    } catch (error) {
      throw (refusal = signal.aborted ? cancelled() : refusalFor(error, method, this.options));
    } finally {
      ended?.(refusal?.reason);
    }
  }

  private async *stream(method: Method, request: unknown, caller: Caller, signal: AbortSignal): AsyncGenerator {
    const ended = this.options.onCall?.(method, caller);
    let reason: Reason | undefined;
    try {
      for await (const message of this.handle(method, request, caller, signal) as AsyncIterable<never>)
        yield method.responseType.fromPartial(message);
      if (signal.aborted) throw cancelled();
    } catch (error) {
      const refusal = signal.aborted ? cancelled() : refusalFor(error, method, this.options);
      reason = refusal.reason;
      throw refusal;
    } finally {
      ended?.(reason);
    }
  }

  private handle(method: Method, given: unknown, caller: Caller, signal: AbortSignal): unknown {
    const handler = this.handlers.get(method);
    if (!handler) throw new CasuloError('UNSUPPORTED', `The coordinator has no ${method.name}.`);
    const whole = (message: unknown): unknown => method.requestType.fromPartial(message as never);
    async function* each(): AsyncGenerator {
      for await (const message of given as AsyncIterable<unknown>) yield whole(message);
    }
    return handler(method.requestStream ? each() : whole(given), signal, caller);
  }
}
