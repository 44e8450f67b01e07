import http2 from 'node:http2';
import { WINDOW_BYTES } from '../limits.js';

/** Marks the calls of a connection that carries only uploads. */
export const UPLOADS_HEADER = 'casulo-uploads-only';
/** Of one method's open streams, so many have a wide window: in one group, and in all. */
const WIDE = { group: 16, all: 64 };

/**
 * A stream that is not read holds its whole window in its receiver's memory, and a narrow window is slow over a
 * network. So the first few streams of each kind get a wide one, and a crowd gets narrow ones.
 */
export class WideWindows {
  private readonly counts = new Map<string, number>();

  /** Returns the function that gives it back, or undefined if there is none left. */
  take(method: string, group: string): (() => void) | undefined {
    const keys = [method, `${method} ${group}`] as const;
    if (this.count(keys[0]) >= WIDE.all || this.count(keys[1]) >= WIDE.group) return undefined;
    this.add(keys, 1);
    return () => this.add(keys, -1);
  }

  private count(key: string): number {
    return this.counts.get(key) ?? 0;
  }

  private add(keys: readonly string[], change: number): void {
    for (const key of keys) {
      const count = this.count(key) + change;
      if (count > 0) this.counts.set(key, count);
      else this.counts.delete(key);
    }
  }
}

/**
 * HTTP/2 lets a sender have 64 KiB on its way, which holds an upload to 3 MB/s over 20 ms. grpc-js has a setting for
 * that only in its client, and does not hand out its HTTP/2 server. So while `make` runs, this wraps Node's
 * `createServer` to add a listener. If grpc-js made its server in another way, uploads would only be slower.
 */
export function withWideUploads<T>(make: () => T): T {
  const { createServer } = http2;
  const createWidening = (options: http2.ServerOptions): http2.Http2Server =>
    createServer(options).on('session', widen);
  Object.assign(http2, { createServer: createWidening });
  try {
    return make();
  } finally {
    Object.assign(http2, { createServer });
  }
}

/** Only for uploads. Node stops reading a connection while it waits to write, so wide windows both ways can deadlock. */
function widen(session: http2.ServerHttp2Session): void {
  session.once('stream', (_, headers) => {
    if (!(UPLOADS_HEADER in headers) || session.destroyed) return;
    session.settings({ initialWindowSize: WINDOW_BYTES });
    session.setLocalWindowSize(4 * WINDOW_BYTES);
  });
}
