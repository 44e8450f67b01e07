// E2B's SDKs choose the class of an error by its HTTP status, or by its code in a Connect call.
import { status } from '@grpc/grpc-js';
import { CasuloError, type Reason } from '../../shared/errors.js';

/** Sent as E2B's `{ code, message }`. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly details: Record<string, unknown> = {},
  ) {
    super(message);
  }
}

/** For what E2B does and Casulo does not. */
export function unsupported(what: string, instead = ''): Refusal {
  return new Refusal(400, `Casulo does not support ${what}. ${instead}`.trim());
}

const BY_REASON: Partial<Record<Reason, number>> = {
  DISK_FULL: 507,
  OUT_OF_MEMORY: 500,
  NO_CAPACITY: 503,
  NOT_A_FILE: 400,
  NOT_A_FOLDER: 400,
  FILE_FAILED: 400,
};

const BY_CODE: Record<number, number> = {
  [status.INVALID_ARGUMENT]: 400,
  [status.OUT_OF_RANGE]: 400,
  [status.UNAUTHENTICATED]: 401,
  [status.PERMISSION_DENIED]: 403,
  [status.NOT_FOUND]: 404,
  [status.ALREADY_EXISTS]: 409,
  // Not 409, which an SDK takes to mean that the work was done already.
  [status.FAILED_PRECONDITION]: 412,
  [status.ABORTED]: 412,
  [status.RESOURCE_EXHAUSTED]: 429,
  [status.CANCELLED]: 499,
  [status.UNIMPLEMENTED]: 501,
  [status.UNAVAILABLE]: 503,
  [status.DEADLINE_EXCEEDED]: 504,
};

/** Undefined for an error that nobody expected. */
export function refusalOf(error: unknown): Refusal | undefined {
  if (error instanceof Refusal) return error;
  if (!(error instanceof CasuloError)) return undefined;
  const { reason, code, message } = error;
  return new Refusal(BY_REASON[reason] ?? BY_CODE[code] ?? 500, message, { reason });
}
