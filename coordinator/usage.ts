import { Semaphore } from 'async-mutex';
import { type SumUsageRequest, UsageSum } from '../shared/api.js';
import { atMost } from '../shared/clock.js';
import { CasuloError, quoted } from '../shared/errors.js';
import { LIMITS } from '../shared/limits.js';
import { sizeNamed } from '../shared/sizes.js';
import { GIB } from '../shared/units.js';
import { invalid } from './checks.js';
import type { Directory } from './computers/registry.js';
import type { Workers } from './computers/workers.js';
import type { Context } from './context.js';
import { Locks } from './locks.js';
import { columnsOf } from './store/erasing.js';
import type { Target } from './store/tenant-rows.js';
import type { Line } from './store/usage.js';

/** A computer whose worker is busy for longer than this is charged later. */
const CATCH_UP_MS = 5000;
const CATCH_UP_AT_ONCE = 256;
const HOUR_MS = 3_600_000;
const LABEL = 'label:';

type Query = Pick<SumUsageRequest, 'groupBy' | 'agentId' | 'labels'> & { tenant?: string; from: number; to?: number };

/** Adds up the table of usage. */
export class UsageSums {
  private readonly readers = new Semaphore(LIMITS.usage.atOnce);
  /** '' is for all tenants together. To make usage anonymous takes it too, or a sum could meet that in two accounts. */
  private readonly byTenant = new Locks();

  constructor(
    private readonly context: Context,
    private readonly registry: Directory,
    private readonly workers: Workers,
  ) {}

  sum(query: Query, signal: AbortSignal): Promise<{ sums: UsageSum[]; to: number }> {
    const readGroups = query.groupBy.map(readerOf);
    return this.byTenant.exclusive(query.tenant ?? '', async () => {
      const { clock, store } = this.context;
      await atMost(clock, CATCH_UP_MS, this.catchUp(query.tenant, signal), signal);
      // What was charged in this very millisecond is in the period too.
      const to = Math.min(query.to ?? Infinity, Math.floor(clock.now()) + 1);
      const where = {
        ...(query.tenant && { tenant: query.tenant }),
        ...(query.agentId && { agent_id: query.agentId }),
      };
      const hasLabels = (line: Line): boolean =>
        Object.entries(query.labels).every(([name, value]) => labelOf(line, name) === value);
      const sums = new Map<string, UsageSum>();
      await this.readers.runExclusive(async () => {
        for await (const lines of query.from < to ? store.usage.lines(where, query.from, to) : []) {
          for (const line of lines)
            if (!isEmpty(line) && hasLabels(line))
              add(
                sums,
                readGroups.map((read) => read(line)),
                line,
              );
          if (signal.aborted) return;
        }
      });
      if (readGroups.length === 0 && sums.size === 0) sums.set('', UsageSum.fromPartial({}));
      return { sums: [...sums.keys()].sort().map((key) => sums.get(key) as UsageSum), to };
    });
  }

  /** Its usage stays in the totals of what it was part of. */
  async anonymise(target: Target): Promise<void> {
    const { tenant, agentId = '', conversationId } = target;
    const into = { tenant: agentId && tenant, agentId: conversationId ? agentId : '', conversationId: '' };
    const step = (): Promise<boolean> => this.context.store.usage.anonymise(columnsOf(target), into);
    while (await this.byTenant.exclusive(tenant, () => this.byTenant.exclusive('', step)))
      await this.context.clock.sleep(0);
  }

  private async catchUp(tenant: string | undefined, signal: AbortSignal): Promise<void> {
    const behind = [...this.registry.all()].filter(
      ({ row, meter, discarded }) => (!tenant || row.tenant === tenant) && !discarded && meter.isAhead(row),
    );
    const charging: Promise<unknown>[] = [];
    for (const computer of behind) {
      if (signal.aborted) return;
      if (
        charging.push(this.workers.run(computer, (worker) => worker.orLater(worker.meter()))) % CATCH_UP_AT_ONCE ===
        0
      )
        await Promise.race(charging.slice(-CATCH_UP_AT_ONCE));
    }
    await Promise.all(charging);
  }
}

function labelOf({ labels = {} }: Line, name: string): string {
  return Object.hasOwn(labels, name) ? (labels[name] ?? '') : '';
}

function readerOf(group: string): (line: Line) => string {
  if (group === 'tenant' || group === 'size') return (line) => line[group];
  if (group === 'agent') return (line) => line.agentId;
  if (group.startsWith(LABEL) && group !== LABEL) return (line) => labelOf(line, group.slice(LABEL.length));
  throw invalid(`${quoted(group)} in group_by is none of tenant, agent, size and label:NAME.`);
}

function isEmpty({ turns, turn_seconds, turn_cpu, outside_seconds, outside_cpu, storedByteMs }: Line): boolean {
  return !(turns || turn_seconds || turn_cpu || outside_seconds || outside_cpu || storedByteMs);
}

function add(sums: Map<string, UsageSum>, group: string[], line: Line): void {
  // No name or label holds a NUL.
  const key = group.join('\0');
  const sum = sums.get(key) ?? UsageSum.fromPartial({ group });
  if (sums.set(key, sum).size > LIMITS.usage.sums)
    throw new CasuloError(
      'LIMIT_EXCEEDED',
      `There are over ${LIMITS.usage.sums} groups. Group by less, or ask for a shorter period.`,
    );
  const gb = line.size ? sizeNamed(line.size).memoryBytes / GIB : 0;
  sum.turns += line.turns;
  sum.turnSeconds += line.turn_seconds;
  sum.turnCpuSeconds += line.turn_cpu;
  sum.turnGbSeconds += line.turn_seconds * gb;
  sum.outsideSeconds += line.outside_seconds;
  sum.outsideCpuSeconds += line.outside_cpu;
  sum.outsideGbSeconds += line.outside_seconds * gb;
  sum.storedGbHours += line.storedByteMs / GIB / HOUR_MS;
}
