import type { Readable, Writable } from 'node:stream';
import type * as grpc from '@grpc/grpc-js';
import type { CasuloError } from '../errors.js';
import { toStatus } from './status.js';
import { writeAll } from './streams.js';

export type Incoming = Pick<grpc.ServerUnaryCall<unknown, unknown>, 'metadata' | 'getAuthContext'>;

/** A call as a server gets it, over gRPC or a wire, with its messages still in bytes. */
export interface Call extends Incoming {
  /** Its only request, if that has come already. */
  request?: Buffer;
  requests(): AsyncIterable<Buffer>;
  onGone(listener: () => void): void;
  /** Resolves once all are on their way, or the signal has aborted. */
  send(messages: AsyncIterable<Buffer> | Iterable<Buffer>, signal: AbortSignal): Promise<void>;
  end(refusal?: CasuloError): void;
}

export type GrpcCall = grpc.ServerUnaryCall<Buffer, Buffer> & Readable & Writable;

/** `reply` is set for a method with one answer. */
export function fromGrpc(call: GrpcCall, reply?: grpc.sendUnaryData<Buffer>): Call {
  let answer: Buffer | undefined;
  let gone = (): void => undefined;
  return {
    metadata: call.metadata,
    getAuthContext: () => call.getAuthContext(),
    request: call.request,
    requests: () => call.iterator({ destroyOnReturn: false }),
    onGone: (listener) => void call.once('cancelled', (gone = listener)),
    async send(messages, signal) {
      if (reply) [answer] = messages as Iterable<Buffer>;
      else await writeAll(messages, call, signal);
    },
    end(refusal) {
      // grpc-js says that every call was cancelled, once it is over.
      call.off('cancelled', gone);
      if (reply) reply(refusal ? toStatus(refusal) : null, answer);
      else if (refusal) call.emit('error', toStatus(refusal));
      else call.end();
    },
  };
}
