import type { Actor, Tenant as View } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import type { Context } from '../context.js';
import { announce } from '../events/envelope.js';
import { Locks } from '../locks.js';
import type { LiveState } from '../store/store.js';
import { editTenant, newTenant, settingsOf } from './rules.js';
import { Tenant } from './tenant.js';

type Queue = keyof typeof LIMITS.shares;

export class Tenants {
  private readonly byId = new Map<string, Tenant>();
  private readonly locks = new Locks();
  private readonly shares = new Map(Object.entries(LIMITS.shares).map(([queue, most]) => [queue, new Locks(most)]));

  private constructor(private readonly context: Context) {}

  static async open(context: Context, { tenants: rows, storedBytes, erasures }: LiveState): Promise<Tenants> {
    const tenants = new Tenants(context);
    const first = rows.some(({ id }) => id === DEFAULT_TENANT) ? [] : [newTenant(DEFAULT_TENANT, context.clock.now())];
    for (const tenant of first) await context.store.commit({ tenant, events: [] });
    for (const row of [...rows, ...first]) tenants.byId.set(row.id, new Tenant(row, storedBytes.get(row.id)));
    for (const row of erasures) tenants.find(row.target.tenant)?.erasures.set(row.target, row);
    return tenants;
  }

  get count(): number {
    return this.byId.size;
  }

  ids(): string[] {
    return [...this.byId.keys()];
  }

  find(id: string): Tenant | undefined {
    return this.byId.get(id);
  }

  get(id: string): Tenant {
    const tenant = this.byId.get(id);
    if (tenant) return tenant;
    throw new CasuloError('TENANT_NOT_FOUND', `There is no tenant ${quoted(id)}. Make it with "casulo tenant put".`);
  }

  put(given: View, mask: string[] | undefined, actor: Actor): Promise<Tenant> {
    return this.locks.exclusive(given.id, async () => {
      const present = this.byId.get(given.id);
      present?.requireNotErasing();
      if (!present && this.byId.size >= LIMITS.tenants)
        throw new CasuloError('LIMIT_EXCEEDED', `There are ${LIMITS.tenants} tenants already. Erase some.`);
      const before = present?.row ?? newTenant(given.id, this.context.clock.now());
      const row = { ...editTenant(before, given, mask), eventSequence: before.eventSequence + 1 };
      const [old, fresh] = [settingsOf(before), settingsOf(row)];
      const changedFields = present ? Object.keys(fresh).filter((path) => fresh[path] !== old[path]) : [];
      if (present && changedFields.length === 0) return present;
      const tenant = present ?? new Tenant(row);
      const data = {
        tenant: { ...new Tenant(row).view, use: undefined },
        actor,
        changedFields,
        sequence: row.eventSequence,
      };
      const type = present ? 'tenant.changed' : 'tenant.created';
      await announce(this.context, type, { id: row.id, tenant: row.id }, data, { tenant: row });
      tenant.row = row;
      this.byId.set(row.id, tenant);
      return tenant;
    });
  }

  /** For its erasure, once that has committed the deletion of its row. */
  forget(id: string): void {
    this.byId.delete(id);
  }

  /**
   * For work that then waits in a queue that all tenants share. Only a few of one tenant's are let in at once, so that
   * another's never waits behind a whole burst. `where` tells several such queues apart.
   */
  share<T>(queue: Queue, tenant: string, where: string, work: () => Promise<T>): Promise<T> {
    const locks = this.byId.size > 1 ? this.shares.get(queue) : undefined;
    return locks ? locks.exclusive(`${tenant} ${where}`, work) : work();
  }
}
