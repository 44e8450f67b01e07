// Calls to Docker, with its failures as Casulo's errors.
import { systemClock, within } from '../../shared/clock.js';
import { CasuloError, errnoOf, messageOf } from '../../shared/errors.js';

const CALL_TIMEOUT_MS = 60_000;
/** An engine that is stopping or starting may lack its containerd, and says so only in the words of a status 500. */
const RUNTIME_AWAY =
  /transport|connection (error|is closing)|error reading from server|context canceled|: unavailable|code = Unavailable/;
export const NOT_FOUND = 404;
export const CONFLICT = 409;

export async function ask<T>(call: Promise<T>, timeoutMs?: number): Promise<T> {
  return (await askUnless([], call, timeoutMs)) as T;
}

/** False if Docker refuses the call with one of these statuses. */
export async function succeeds(harmless: number[], call: Promise<unknown>): Promise<boolean> {
  const succeeded = call.then(() => true);
  return (await askUnless(harmless, succeeded)) ?? false;
}

/** A hung engine must not block a computer's queue for ever. If the call takes effect later, an audit finds it. */
export async function askUnless<T>(
  harmless: number[],
  call: Promise<T>,
  timeoutMs = CALL_TIMEOUT_MS,
): Promise<T | undefined> {
  try {
    return await within(systemClock, timeoutMs, call);
  } catch (error) {
    if (harmless.includes(statusOf(error) ?? 0)) return undefined;
    throw explain(error);
  }
}

function explain(error: unknown): CasuloError {
  return statusOf(error) === undefined || RUNTIME_AWAY.test(messageOf(error))
    ? new CasuloError(
        'NODE_UNAVAILABLE',
        `The node's Docker engine does not answer (${errnoOf(error) ?? messageOf(error).slice(0, 200)}). Try again soon.`,
      )
    : new CasuloError('COMPUTER_FAILED', `The node's Docker engine refused: ${messageOf(error).slice(0, 500).trim()}`);
}

function statusOf(error: unknown): number | undefined {
  return error instanceof Error && 'statusCode' in error ? Number(error.statusCode) : undefined;
}
