import { Metadata, status, type StatusObject } from '@grpc/grpc-js';
import { CasuloError, type Reason } from '../errors.js';

const REASON_TRAILER = 'casulo-reason';

export function toStatus(error: CasuloError): StatusObject {
  const metadata = new Metadata();
  metadata.set(REASON_TRAILER, error.reason);
  // grpc-js percent-encodes the text, which throws on half a surrogate pair. A trip through UTF-8 mends those.
  return { code: error.code, details: Buffer.from(error.message).toString(), metadata };
}

/** The error that a status stands for. One without a reason came from the transport, not from a handler. */
export function fromStatus(
  { code, details, metadata }: StatusObject,
  unreachable: (details: string) => CasuloError,
): CasuloError {
  const [reason] = metadata.get(REASON_TRAILER);
  if (typeof reason === 'string') return new CasuloError(reason as Reason, details, code);
  if (code === status.DEADLINE_EXCEEDED) return new CasuloError('DEADLINE_EXCEEDED', 'The call ran out of time.');
  if (code === status.RESOURCE_EXHAUSTED) return new CasuloError('LIMIT_EXCEEDED', details);
  if (code === status.UNIMPLEMENTED) return new CasuloError('UNSUPPORTED', details);
  // A cut connection shows as UNAVAILABLE, CANCELLED or INTERNAL, depending on the moment.
  return unreachable(details.replace(/^.*Last error: (Error: )?|\.? Resolution note: $/g, ''));
}

export function cancelled(): CasuloError {
  return new CasuloError('CANCELLED', 'The call was cancelled.');
}
