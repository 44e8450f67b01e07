// An operator with several customers, and what must hold of what each of them is shown.
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import { GIB } from '../../shared/units.js';
import { Caller } from './caller.js';
import { qualified } from './names.js';
import { ASKING, SIZE_NAMES } from './workload.js';

const CUSTOMERS = ['acme', 'bolt'];
/** The names of files, and the values of labels, hold their tenant's id. */
const OWNED = new RegExp(`\\bc[0-9a-f]{16}\\b|${CUSTOMERS.join('|')}`, 'g');

export class Tenants {
  /** Those that have lost their agents, or more, to an erasure. */
  readonly closed = new Set();
  private readonly callers = new Map();

  constructor(private readonly world) {}

  /** With the tenant's own token, if it was given one. */
  callerOf(tenant) {
    return this.callers.get(tenant) ?? this.world.caller.in(tenant);
  }

  /** False if it has to be tried again. */
  async open(tenant) {
    const { world } = this;
    const { size = SIZE_NAMES[1], maxSize, checkpoints } = world.shape;
    if ((await this.putQuotas(tenant)).refusal) return false;
    const { secret } = await world.caller.ask('tokens', 'createToken', { name: `backend of ${tenant}`, tenant });
    if (!secret) return false;
    const caller = this.callers.set(tenant, new Caller(world, tenant, secret)).get(tenant);
    if (tenant === DEFAULT_TENANT) return true;
    const terms = { size, network: world.online ? ASKING : ['internet'], diskBytes: GIB };
    const agents = [
      { id: 'own', maxSize, checkpoints, ...terms },
      { id: 'shared', sharedEnvironment: true, ...terms },
    ];
    const answers = await Promise.all(agents.map((agent) => caller.ask('agents', 'putAgent', { agent })));
    return answers.every(({ refusal }) => !refusal);
  }

  /** A customer that was erased signs up again, under the same ids. */
  async keepOpen(tenant) {
    const { world } = this;
    while ((await world.scheduler.sleep(500), !world.calm)) {
      if (this.closed.delete(tenant) && !(await this.open(tenant))) this.closed.add(tenant);
      else if (world.chance.odds(0.03)) await this.putQuotas(tenant);
    }
  }

  async keepErasing() {
    const { world } = this;
    const { chance, scheduler, database, erasures } = world;
    while ((await scheduler.sleep(chance.between(1000, 9000)), !world.calm)) {
      const rows = [...database.computers.values()].filter((row) => !row.purpose && !erasures.took(row));
      const forked = rows.filter(({ id }) => rows.some(({ originId, saved }) => saved && originId === id));
      const { tenant = DEFAULT_TENANT, agentId, conversationId } = chance.pick(forked) ?? chance.pick(rows) ?? {};
      const whole = tenant === DEFAULT_TENANT ? 0 : 2;
      // The settings of the first tenant's other agents are judged from one version to the next.
      const kind = chance.weighted({ conversation: 4, agent: agentId === 'built' ? 4 : whole, tenant: whole });
      if (kind === 'tenant') {
        erasures.asked({ tenant });
        await world.caller.ask('tenants', 'eraseTenant', { tenantId: tenant });
      } else if (kind === 'agent') {
        erasures.asked({ tenant, agentId });
        await this.callerOf(tenant).ask('erasures', 'eraseAgent', { agentId });
      } else if (conversationId) {
        erasures.asked({ tenant, agentId, conversationId });
        await this.callerOf(tenant).ask('erasures', 'eraseConversation', { agentId, conversationId });
      }
    }
  }

  /** An answer to a tenant's call, or one of its events. */
  shown(tenant, message, what) {
    const { world } = this;
    if (!world.shape.tenants) return;
    // The problem of a save names the object that its node asked for.
    const pried = world.reached.has("a node that asks for another's object");
    const text = JSON.stringify(message);
    for (const [found] of (pried ? text.replaceAll(/computers\/\w+/g, '') : text).matchAll(OWNED)) {
      const owner = CUSTOMERS.includes(found) ? found : world.database.computers.get(found)?.tenant;
      world.check(!owner || owner === tenant, 'tenants', `${what} shows ${tenant} ${found}, which is ${owner}'s`);
    }
    if (message.cursor && message.event)
      world.check(message.event.tenant === tenant, 'tenants', `${tenant} is sent another's event`);
  }

  /** For an id, or a record with ids, that comes from a computer's node. */
  idOn(computerId, id) {
    return qualified(this.world.database.computers.get(computerId)?.tenant, id);
  }

  private putQuotas(id) {
    const { chance, caller, shape } = this.world;
    const quotas = {
      memoryBytes: chance.pick(shape.maxSize || shape.built ? [2, 3, 4, 0] : [1, 2, 2, 3, 0]) * GIB,
      busyTurns: chance.pick([1, 2, 2, 0]),
      // It caps each disk, and the first tenant's keep being enlarged.
      storedBytes: id === DEFAULT_TENANT ? 0 : chance.pick([1, 1, 1.5, 0]) * GIB,
      ...shape.quotas,
    };
    const updateMask = ['memory_bytes', 'busy_turns', 'stored_bytes'].map((name) => `quotas.${name}`);
    return caller.ask('tenants', 'putTenant', { tenant: { id, quotas }, updateMask });
  }
}
