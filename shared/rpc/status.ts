import { Metadata, status, type StatusObject } from '@grpc/grpc-js';
import { CasuloError, type Reason } from '../errors.js';

const REASON_TRAILER = 'casulo-reason';
/** gRPC's own way for a server to say "do not retry" is a negative value here. */
const PUSHBACK_TRAILER = 'grpc-retry-pushback-ms';
/** Even if each is escaped, these fit in a wire's frame. */
const MESSAGE_CHARACTERS = 10_000;

export function toStatus(error: CasuloError): StatusObject {
  const metadata = new Metadata();
  metadata.set(REASON_TRAILER, error.reason);
  if (error.code === status.UNAVAILABLE.valueOf() && !error.retryable) metadata.set(PUSHBACK_TRAILER, '-1');
  // grpc-js percent-encodes the text, which throws on half a surrogate pair. A trip through UTF-8 mends those.
  return { code: error.code, details: Buffer.from(error.message).toString(), metadata };
}

/** A handler ended the call with this status. */
export function isRefusal({ metadata }: StatusObject): boolean {
  return metadata.get(REASON_TRAILER).length > 0;
}

/** The error that a status stands for. One without a reason came from the transport, not from a handler. */
export function fromStatus(
  { code, details, metadata }: StatusObject,
  unreachable: (details: string) => CasuloError,
): CasuloError {
  const [reason] = metadata.get(REASON_TRAILER);
  const retryable =
    reason === 'RATE_LIMITED' || (code === status.UNAVAILABLE && metadata.get(PUSHBACK_TRAILER)[0] !== '-1');
  if (typeof reason === 'string') return new CasuloError(reason as Reason, details, code, retryable);
  if (code === status.DEADLINE_EXCEEDED) return timedOut();
  if (code === status.RESOURCE_EXHAUSTED) return new CasuloError('LIMIT_EXCEEDED', details);
  if (code === status.UNIMPLEMENTED) return new CasuloError('UNSUPPORTED', details);
  // A cut connection shows as UNAVAILABLE, CANCELLED or INTERNAL, depending on the moment.
  if (details === 'Cancelled on client') return unreachable('no answer in time');
  return unreachable(details.replace(/^.*Last error: (Error: )?|\.? Resolution note: $/g, ''));
}

export function refusalToJson({ reason, message, code, retryable }: CasuloError): Buffer {
  return Buffer.from(JSON.stringify({ reason, message: message.slice(0, MESSAGE_CHARACTERS), code, retryable }));
}

export function refusalFromJson(json: Buffer, unreachable: (details: string) => CasuloError): CasuloError {
  try {
    const { reason, message, code, retryable } = JSON.parse(json.toString()) as CasuloError;
    const text = Buffer.from(message.slice(0, MESSAGE_CHARACTERS)).toString();
    return new CasuloError(reason, text, Number(code), retryable || reason === 'RATE_LIMITED');
  } catch {
    return unreachable('the peer broke the protocol');
  }
}

export function cancelled(): CasuloError {
  return new CasuloError('CANCELLED', 'The call was cancelled.');
}

export function timedOut(): CasuloError {
  return new CasuloError('DEADLINE_EXCEEDED', 'The call ran out of time.');
}
