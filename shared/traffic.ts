import { RefusalReason } from './generated/casulo/v1/cause.js';
import type { HostTraffic } from './generated/casulo/v1/network.js';
import { LIMITS } from './limits.js';

const OTHERS = '*';
const NOTHING = { connections: 0, sentBytes: 0, receivedBytes: 0, refusals: 0, reason: RefusalReason.UNSPECIFIED };

export type Counts = Pick<HostTraffic, 'host' | 'port'> & Partial<HostTraffic>;

/**
 * Adds up traffic by host and port. The hosts past the limit share one entry, so the totals stay right. Hosts that were
 * only refused have half of the room, so that a flood of those cannot hide one that was reached.
 */
export class Tally {
  private readonly byKey = new Map<string, HostTraffic>();
  private unreached = 0;

  constructor(all: readonly Counts[] = []) {
    for (const counts of all) this.add(counts);
  }

  get empty(): boolean {
    return this.byKey.size === 0;
  }

  add({ host, port, ...given }: Counts): void {
    const more = { ...NOTHING, ...given };
    const entry = this.entryFor(host, port, more.connections + more.sentBytes + more.receivedBytes > 0);
    for (const count of ['connections', 'sentBytes', 'receivedBytes', 'refusals'] as const) entry[count] += more[count];
    if (more.refusals > 0) entry.reason = more.reason;
  }

  /** Returns them in the order of their first use, and starts again. */
  take(): HostTraffic[] {
    const all = [...this.byKey.values()];
    this.byKey.clear();
    this.unreached = 0;
    return all;
  }

  private entryFor(host: string, port: number, reached: boolean): HostTraffic {
    const key = `${host} ${port}`;
    const known = this.byKey.get(key);
    if (known) return known;
    const full = this.byKey.size >= LIMITS.hostsPerTurn || (!reached && this.unreached >= LIMITS.hostsPerTurn / 2);
    if (full && host !== OTHERS) return this.entryFor(OTHERS, 0, reached);
    if (!reached) this.unreached++;
    const entry = { host, port, ...NOTHING };
    this.byKey.set(key, entry);
    return entry;
  }
}
