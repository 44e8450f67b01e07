// A request's body may not hold the coordinator's memory, or a connection, for long.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { LIMITS } from '../../shared/limits.js';
import { Refusal } from './errors.js';

const SMALL_BYTES = 64 * 1024;

/** Counts each key's bodies that are being read whole, and times them. */
export class Bodies {
  private readonly large = new Map<string, number>();

  /** Calls `refuse` if the body is too slow. */
  expect(keyId: string, request: IncomingMessage, response: ServerResponse, refuse: (why: Refusal) => void): void {
    const { 'content-length': length = '0', 'transfer-encoding': chunked } = request.headers;
    if (request.complete || (length === '0' && !chunked)) return;
    const { requestSeconds, largeRequests } = LIMITS.e2b;
    const isLarge = !!chunked || Number(length) > SMALL_BYTES;
    const count = (change: number): void => {
      const now = (this.large.get(keyId) ?? 0) + (isLarge ? change : 0);
      if (now > 0) this.large.set(keyId, now);
      else this.large.delete(keyId);
    };
    if (isLarge && (this.large.get(keyId) ?? 0) >= largeRequests)
      throw new Refusal(429, `The key is sending ${largeRequests} large requests already.`);
    count(1);
    const late = new Refusal(408, `The request's body did not arrive within ${requestSeconds} seconds.`);
    const timer = setTimeout(() => request.complete || refuse(late), requestSeconds * 1000);
    const done = (): void => {
      clearTimeout(timer);
      request.off('end', done);
      response.off('close', done);
      count(-1);
    };
    request.once('end', done);
    response.once('close', done);
  }
}
