import type { Duplex } from 'node:stream';
import type { Visit } from '../visit.js';

/** Long enough for a page's burst of requests. A server with one thread takes no other connection meanwhile. */
const IDLE_MS = 100;

interface Idle {
  tunnel: Duplex;
  port: number;
  /** Its computer's when it was opened. */
  revision: unknown;
  timer: NodeJS.Timeout;
}

/** Connections to previews' servers that have answered, and wait for the next request. */
export class IdleTunnels {
  private readonly byVisit = new WeakMap<object, Set<Idle>>();

  /**
   * Any change of the computer voids them. Its node sees only a tunnel's opening, and that is when it wakes the
   * computer, and keeps writes out of a checkpoint that is due.
   */
  take(visit: Visit): Duplex | undefined {
    const all = this.byVisit.get(visit.identity);
    for (const idle of all ?? []) {
      if (idle.port !== visit.grant.port) continue;
      const { tunnel, revision, timer } = idle;
      all?.delete(idle);
      clearTimeout(timer);
      if (revision === visit.revision && tunnel.readable && tunnel.writable) return tunnel.off('data', close);
      tunnel.destroy();
    }
    return undefined;
  }

  keep(visit: Visit, revision: unknown, tunnel: Duplex): void {
    const all = this.byVisit.get(visit.identity) ?? new Set();
    const timer = setTimeout(() => (all.delete(idle), tunnel.destroy()), IDLE_MS).unref();
    const idle = { tunnel: tunnel.on('data', close), port: visit.grant.port, revision, timer };
    this.byVisit.set(visit.identity, all.add(idle));
  }
}

/** What a server sends unasked must not be taken for the next answer. */
function close(this: Duplex): void {
  this.destroy();
}
