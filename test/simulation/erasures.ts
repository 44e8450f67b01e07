// What must hold of erasures. The maps of rows keep what was erased, to judge by.
import { ComputerState, ErasureStep } from '../../shared/api.js';
import { userOf } from './customer.js';
import { bare } from './names.js';
import { ROUNDING } from './usage.js';

const TOTALS = `SELECT total(turns), total(turn_seconds), total(turn_cpu), total(outside_seconds), total(outside_cpu),
  total(stored_change) FROM usage`;

const keyOf = ({ tenant, agentId, conversationId }) => [tenant, agentId, conversationId].filter(Boolean).join(' ');
const covers = (target, row) => `${keyOf(row)} `.startsWith(`${keyOf(target)} `);

export class Erasures {
  /** By id, the targets of those that are under way. */
  private readonly pending = new Map();
  /** By id: the objects that forks needed at any of its steps. A fork may go just before it ends. */
  private readonly spared = new Map();
  /** How many have begun. */
  count = 0;
  private readonly wanted = new Set();
  /** Every event that was committed. */
  private readonly events = [];
  /** The ids of the computers, named checkpoints, builds and events that are erased. */
  private readonly gone = new Set();
  /** Those of the computers that went with their tenant. */
  private readonly anonymous = new Set();
  private totals;

  constructor(private readonly world) {}

  asked(target) {
    this.wanted.add(keyOf(target));
  }

  took({ id }) {
    return this.gone.has(id);
  }

  /** It is being erased, or has been. */
  dooms(row) {
    return this.took(row) || [...this.pending.values()].some((target) => covers(target, row));
  }

  /** The tenant whose usage a computer's counts as. */
  payerOf({ id, tenant }) {
    return this.anonymous.has(id) ? '' : tenant;
  }

  /** Before the other judges hear of a transaction. */
  committed(changes) {
    const { world } = this;
    if (!world.shape.erases) return;
    for (const { table, row } of changes) {
      if (table === 'outbox') this.events.push(row);
      if (table !== 'erasures') continue;
      if (row.step !== ErasureStep.DONE) this.stepped(row);
      else if (this.pending.has(row.id)) this.finished(row.id, this.pending.get(row.id));
    }
    for (const row of this.pending.size > 0 ? world.database.checkpoints.values() : [])
      if (!this.took(row) && this.dooms(row)) world.truth.checkpoint(row.name).deleteAsked = true;
    // Usage is added only together with a change of its computer.
    const [before, charged] = [this.totals, changes.some(({ table }) => table === 'computers')];
    this.totals = this.pending.size > 0 ? Object.values(world.database.all(TOTALS)[0]) : undefined;
    const same = charged || !before || !this.totals?.some((total, at) => Math.abs(total - before[at]) > ROUNDING);
    world.check(same, 'erased', `the totals of usage went from ${before} to ${this.totals}`);
  }

  *unfinished() {
    for (const [id, target] of this.pending) {
      const { step, problem } = this.world.active?.core.erasures.all().find((each) => each.id === id) ?? {};
      yield `the erasure of ${keyOf(target)} stays at ${step}: ${problem}`;
    }
  }

  published(event) {
    this.world.check(!this.took(event), 'erased', `${event.type} of ${event.subject} is published after its erasure`);
  }

  private stepped({ id, target }) {
    this.world.check(this.wanted.has(keyOf(target)), 'erased', `nobody asked to erase ${keyOf(target)}`);
    if (!this.pending.has(id)) this.count++;
    this.pending.set(id, target);
    this.spared.set(id, [...(this.spared.get(id) ?? []), ...this.neededOutside(target)]);
  }

  private finished(id, target) {
    const { world } = this;
    const { database, tenants } = world;
    this.pending.delete(id);
    const computers = [...database.computers.values()].filter((row) => covers(target, row));
    const checkpoints = [...database.checkpoints.values()].filter((row) => covers(target, row));
    const events = this.events.filter(({ tenant, data }) => {
      const { agentId, conversationId } = data.computer ?? data.checkpoint ?? data.environment ?? data;
      return tenant && covers(target, { tenant, agentId, conversationId });
    });
    const fresh = computers.filter((row) => !this.took(row));
    for (const each of [...computers, ...checkpoints, ...events]) this.gone.add(each.id);
    for (const row of database.builds.values()) if (covers(target, row)) this.gone.add(row.buildId);
    if (!target.agentId) for (const each of computers) this.anonymous.add(each.id);
    if (!target.conversationId) tenants.closed.add(target.tenant);
    const left = [...this.inDatabase(target, computers), ...this.onNodes(fresh), ...this.inStore(id, target, fresh)];
    for (const { event, late } of world.broker.stored)
      if (this.took(event) && !late) left.push(`the event ${event.type}`);
    for (const row of checkpoints) if (!row.gone) left.push(row.name);
    world.check(left.length === 0, 'erased', `${keyOf(target)} has left ${left.join(', ')}`);
    const kind = target.conversationId ? 'a conversation' : target.agentId ? 'an agent' : 'a tenant';
    world.reach(`erasure of ${kind}`, keyOf(target));
    if (fresh.some(({ buildId }) => buildId)) world.reached.add('erasure of an environment');
    if (world.faults.underWay.size > 0) world.reached.add('erasure done during a fault');
  }

  private *inDatabase(target, computers) {
    const { database } = this.world;
    const { tenant, agentId, conversationId } = bare(target.tenant, target);
    const marks = agentId ? computers.filter((row) => row.conversationId).map(userOf) : [tenant];
    for (const table of database.tables) {
      for (const row of database.all(`SELECT * FROM ${table}`)) {
        const owner = { tenant: row.tenant, agentId: table === 'agents' ? row.id : row.agent_id };
        const isOwn = covers({ tenant, agentId, conversationId }, { ...owner, conversationId: row.conversation_id });
        const isMarked = Object.values(row).some((cell) => marks.some((mark) => `${cell}`.includes(mark)));
        if (isOwn || isMarked || (table === 'outbox' && this.took(row))) yield `a row of ${table}`;
      }
    }
    for (const row of database.environments) if (covers(target, row)) yield `the environment ${row.buildId}`;
    for (const { id, state } of computers) if (state !== ComputerState.DISCARDED) yield id;
  }

  /** A node that was removed is never asked again. A late call may make a computer anew, which goes once it is reported. */
  private *onNodes(computers) {
    const { hosts, database, truth } = this.world;
    const isCopy = ({ purpose, originId }) => purpose && computers.some(({ id }) => id === originId);
    const all = new Set([...computers, ...[...database.computers.values()].filter(isCopy)]);
    for (const { id: nodeId, pool, docker } of hosts) {
      if (database.nodes.get(nodeId)?.removed) continue;
      for (const { id } of all) {
        const has = pool.filesOf(id) || docker.containers.has(id);
        if (has && truth.computer(id).erasedOn !== nodeId) yield `${id} on ${nodeId}`;
      }
    }
  }

  /** But for what a fork in another conversation needs. */
  private *inStore(erasureId, target, computers) {
    const needed = new Set([...this.spared.get(erasureId), ...this.neededOutside(target)]);
    for (const name of this.world.bucket?.objects.keys() ?? []) {
      if (!needed.has(name) && computers.some(({ id }) => name.includes(`/${id}/`))) yield name;
    }
  }

  private neededOutside(target) {
    const { database, saved } = this.world;
    const rows = [...database.computers.values()].filter((row) => row.saved && !this.took(row) && !covers(target, row));
    return rows.flatMap((row) => saved.neededBy(row));
  }
}
