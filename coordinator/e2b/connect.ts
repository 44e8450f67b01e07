// Serves the Connect protocol, in which E2B's SDKs call into a sandbox.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Code, ConnectError, createConnectRouter, createContextValues, type Interceptor } from '@connectrpc/connect';
import type { UniversalHandler } from '@connectrpc/connect/protocol';
import {
  compressionGzip,
  universalRequestFromNodeRequest,
  universalResponseToNodeResponse,
} from '@connectrpc/connect-node';
import { LIMITS } from '../../shared/limits.js';
import { ENTRY, type Entry } from './entry.js';
import { Refusal, unsupported } from './errors.js';
import { routeFilesystem } from './filesystem.js';
import { routeProcesses } from './processes.js';

/** An SDK puts its own words in place of ours for `unavailable`, and adds some about rates to `resource_exhausted`. */
const CODES: Record<number, Code> = {
  400: Code.InvalidArgument,
  401: Code.Unauthenticated,
  403: Code.PermissionDenied,
  404: Code.NotFound,
  409: Code.AlreadyExists,
  412: Code.FailedPrecondition,
  429: Code.ResourceExhausted,
  499: Code.Canceled,
  501: Code.Unimplemented,
  502: Code.Unavailable,
  503: Code.Aborted,
  504: Code.DeadlineExceeded,
  507: Code.FailedPrecondition,
};

export class ConnectCalls {
  readonly handlers: Map<string, UniversalHandler>;

  constructor(explain: (error: unknown, signal?: AbortSignal) => Refusal) {
    const inConnectsShape: Interceptor = (next) => async (call) => {
      const refuse = (error: unknown): never => {
        if (error instanceof ConnectError) throw error;
        const { status, message } = explain(error, call.contextValues.get(ENTRY)?.signal);
        throw new ConnectError(message, CODES[status] ?? Code.Internal);
      };
      async function* each<T>(messages: AsyncIterable<T>): AsyncGenerator<T> {
        try {
          yield* messages;
        } catch (error) {
          refuse(error);
        }
      }
      const answer = await next(call).catch(refuse);
      return answer.stream ? { ...answer, message: each(answer.message) } : answer;
    };
    const router = createConnectRouter({
      ...{ grpc: false, grpcWeb: false, interceptors: [inConnectsShape], readMaxBytes: LIMITS.messageBytes },
      // A caller's are read. Ours would cost the coordinator more than they save.
      ...{ acceptCompression: [compressionGzip], compressMinBytes: Number.MAX_SAFE_INTEGER },
    });
    routeProcesses(router);
    routeFilesystem(router);
    this.handlers = new Map(router.handlers.map((handler) => [handler.requestPath, handler]));
  }

  async serve(entry: Entry, request: IncomingMessage, response: ServerResponse, { pathname }: URL): Promise<void> {
    const handler = this.handlers.get(pathname);
    if (!handler) throw unsupported('this call into a sandbox');
    const call = universalRequestFromNodeRequest(request, response, undefined, createContextValues().set(ENTRY, entry));
    const most = handler.method.methodKind === 'unary' ? LIMITS.messageBytes : Infinity;
    const answer = await handler({ ...call, body: bodyOf(request, most) });
    if (!answer.body && answer.status >= 400)
      throw new Refusal(answer.status, 'A call into a sandbox is a POST in the Connect protocol.');
    // It fails only when the caller has gone, and may never settle.
    universalResponseToNodeResponse(answer, response).catch(() => response.destroy());
  }
}

/** The library would read an overlong message to its end, and close the connection before a refusal could be sent. */
async function* bodyOf(request: IncomingMessage, most: number): AsyncGenerator<Buffer> {
  let bytes = 0;
  for await (const data of request.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
    if ((bytes += data.length) > most)
      throw new ConnectError(`The request is over the limit of ${most} bytes.`, Code.ResourceExhausted);
    yield data;
  }
}
