import type { TokenRole } from '../../shared/api.js';
import { CasuloError, quoted, type Reason } from '../../shared/errors.js';
import { encode, type Method, pathOf, type Service } from '../../shared/rpc/definition.js';
import { type AnyHandler, decode, refusalFor, type ServeOptions } from '../../shared/rpc/serve.js';
import { cancelled } from '../../shared/rpc/status.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Caller, Gate, Served } from '../api/gate.js';

type Messages = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

/** As in the headers of a gRPC call. */
export interface Sender {
  authorization: unknown;
  tenant: unknown;
}

/** The API's own handlers, under the roles and limits that they have over gRPC. */
export class ConsoleRoutes {
  private readonly routes = new Map<string, { method: Method; handler: AnyHandler<Caller>; role: TokenRole }>();

  constructor(
    private readonly gate: Gate,
    private readonly options: Omit<ServeOptions<Caller>, 'guard'>,
  ) {}

  offer<S extends Service>(service: S, handlers: Served<S>, role: TokenRole): void {
    for (const [name, method] of Object.entries(service.methods))
      this.routes.set(pathOf(service, method), { method, handler: handlers[name] as AnyHandler<Caller>, role });
  }

  /** Yields the responses. Throws only a CasuloError. */
  async *call(
    path: string,
    { authorization, tenant }: Sender,
    messages: Messages,
    gone: AbortSignal,
  ): AsyncGenerator<Buffer> {
    const route = this.routes.get(path);
    if (!route) throw new CasuloError('UNSUPPORTED', `The coordinator has no ${quoted(path)}. Reload the page.`);
    const { method, handler, role } = route;
    let ended: ((reason?: Reason) => void) | undefined;
    let reason: Reason | undefined = 'CANCELLED';
    try {
      const { caller } = this.gate.admit(authorization, tenant, role, method.name);
      ended = this.options.onCall?.(method, caller);
      const requests = decodeAll(method, messages);
      const request = method.requestStream ? requests : (await firstAndRest(requests))[0];
      if (!request) throw new CasuloError('INVALID_ARGUMENT', `The ${method.name} call has no request.`);
      const answer = handler(request, gone, caller);
      for await (const message of method.responseStream ? (answer as AsyncIterable<unknown>) : [await answer])
        yield encode(method.responseType, message);
      if (gone.aborted) throw cancelled();
      reason = undefined;
    } catch (error) {
      const refusal = gone.aborted ? cancelled() : refusalFor(error, method, this.options);
      reason = refusal.reason;
      throw refusal;
    } finally {
      ended?.(reason);
    }
  }
}

async function* decodeAll(method: Method, messages: Messages): AsyncGenerator {
  for await (const { buffer, byteOffset, length } of messages)
    yield decode(method, Buffer.from(buffer, byteOffset, length));
}
