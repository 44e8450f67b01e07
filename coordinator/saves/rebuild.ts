import { Agent, Cause, ComputerState, ErasureStep } from '../../shared/api.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import type { Context } from '../context.js';
import { explain } from '../explanations/explain.js';
import {
  agentKey,
  type AgentRow,
  type CheckpointRow,
  type ComputerRow,
  type EnvironmentRow,
  keyIn,
  type NodeRow,
  refOf,
} from '../store/rows.js';
import type { LiveState } from '../store/store.js';
import type { ErasureRow, TenantRow } from '../store/tenant-rows.js';
import type { Charge } from '../store/usage.js';
import type { Writes } from '../store/writes.js';
import { leafOf } from './layout.js';
import type { ObjectStore } from './object-store.js';
import { progressOf } from './progress.js';
import { type ComputerRecord, readRecord } from './records.js';
import { changeOfUses } from './shelf.js';

const AT_ONCE = 64;
/** An erasure keeps new computers out once its first commit has landed. */
const BARRED_AFTER_MS = 5000;

/**
 * Brings a database in line with the object store, before the coordinator reads it. Each step is safe to repeat, so one
 * that is cut short begins again at the next start.
 */
export class Rebuild {
  /** The computers that have a record. */
  private readonly recorded = new Set<string>();
  /** The latest revision of each. */
  private readonly agents: Map<string, AgentRow>;
  private readonly newerAgents = new Map<string, AgentRow>();
  private readonly tenants: Map<string, TenantRow>;
  /** When each of the database's tenants was made. */
  private readonly madeAt: Map<string, number>;
  private readonly erasures: Set<ErasureRow>;
  private readonly nodes: Map<string, NodeRow>;
  private readonly environments: Map<string, EnvironmentRow>;
  private readonly checkpoints: Map<string, CheckpointRow>;
  /** By holder, the database's checkpoints, until a record shows that they are still there. */
  private readonly unconfirmed = new Map<string, Map<string, CheckpointRow>>();
  private readonly withOpenTurns: Set<string>;

  constructor(
    private readonly context: Context,
    private readonly objects: ObjectStore,
    state: LiveState,
  ) {
    this.agents = new Map(state.agents.map((row) => [agentKey(refOf(row)), row]));
    this.tenants = new Map(state.tenants.map((row) => [row.id, row]));
    this.madeAt = new Map(state.tenants.map((row) => [row.id, row.createdAt]));
    this.erasures = new Set(state.erasures);
    this.nodes = new Map(state.nodes.map((row) => [row.id, row]));
    this.environments = new Map(state.environments.map((row) => [agentKey(row), row]));
    this.checkpoints = new Map(state.checkpoints.map((row) => [nameOf(row), row]));
    for (const row of state.checkpoints)
      this.unconfirmed.set(
        row.holderId,
        (this.unconfirmed.get(row.holderId) ?? new Map<string, CheckpointRow>()).set(row.id, row),
      );
    this.withOpenTurns = new Set(state.openTurns.map(({ computerId }) => computerId));
  }

  /** For a store that is not the one that was last used. What is on a node is saved anew, and what is archived is missing. */
  async forgetSaves(): Promise<void> {
    await this.forEachComputer(async (row) => {
      if (row.saved && row.state !== ComputerState.ARCHIVED) await this.replace({ ...row, saved: undefined }, []);
    });
  }

  /** `complete`: this is the store that the database last used, so a computer with no record there was discarded. */
  async readRecords(complete: boolean): Promise<void> {
    const { bucket, layout } = this.objects;
    let folders: string[] = [];
    const takeSome = async (): Promise<void> => {
      const records = await Promise.all(folders.map((folder) => readRecord(this.objects, folder)));
      await Promise.all(folders.map((folder, at) => this.take(folder, records[at])));
      folders = [];
    };
    for await (const folder of bucket.folders(layout.computers)) if (folders.push(folder) === AT_ONCE) await takeSome();
    await takeSome();
    // A node that had been given up may have returned since.
    for (const row of this.nodes.values())
      await this.context.store.commit({ node: { ...row, fenced: undefined, recover: undefined }, events: [] });
    for (const row of this.newerAgents.values()) await this.updateAgent(row);
    await this.forEachComputer((row) => this.settle(row, complete));
    this.context.log.info({ computers: this.recorded.size }, "read the object store's records");
  }

  private async take(folder: string, found: Awaited<ReturnType<typeof readRecord>>): Promise<void> {
    const { store, log, clock } = this.context;
    const record = typeof found === 'object' ? this.keptApart(found) : found;
    const id = leafOf(folder);
    if (record) this.recorded.add(id);
    if (record === 'damaged') {
      this.unconfirmed.delete(id);
      return log.error({ folder }, "a computer's record is damaged, so its later saves are not known");
    }
    const known = await store.computer(id);
    if (!record || known?.state === ComputerState.DISCARDED) {
      const sweeps = [{ folder, dueAt: clock.now() }];
      return store.commit({ uses: { added: [], dropped: [], sweeps }, events: [] });
    }
    await this.takeSettings(record);
    await this.closeErasuresBefore(record.computer);
    const { computer, uses } = record;
    const isNews = computer.saved.record > (known?.saved?.record ?? 0);
    if (known && (!isNews || isLater(known, computer))) {
      this.unconfirmed.delete(id);
      return isNews ? this.replace({ ...known, saved: computer.saved }, uses) : undefined;
    }
    const checkpoints = record.checkpoints.flatMap((row) => this.takeCheckpoint(row));
    const visit = computer.conversationId && computer.hadTurn ? { ...computer, computerId: id } : undefined;
    const firstPosition = orderOf(computer);
    const position = known?.position ?? store.nextPosition(firstPosition);
    // What it stored at the backup is taken off its account, which may have changed.
    const stored = (account: ComputerRow, sign: number): Charge => ({
      ...{ account, from: clock.now(), to: clock.now(), size: '' },
      amounts: { stored_change: sign * (account.metered?.storedBytes ?? 0) },
    });
    const charges = [...(known ? [stored(known, -1)] : []), stored(computer, 1)];
    await this.replace({ ...computer, position, firstPosition, env: known?.env }, uses, {
      checkpoints,
      visit,
      charges,
      relabelled: true,
    });
  }

  /** A tenant may have been erased since the backup, and its id given to another customer. The two must not meet. */
  private keptApart(record: ComputerRecord): ComputerRecord {
    const { id, createdAt } = record.tenant;
    if (id === DEFAULT_TENANT || (this.madeAt.get(id) ?? createdAt) === createdAt) return record;
    const tenant = `${id.slice(0, 50)}-${Math.round(createdAt).toString(36)}`;
    if (!this.tenants.has(tenant))
      this.context.log.warn(
        { id, tenant },
        'a tenant was made anew since the backup, and is restored under another id',
      );
    const moved = <Row>(row: Row): Row => row && { ...row, tenant };
    const { computer, checkpoints, agent, environment } = record;
    const rows = { computer: moved(computer), checkpoints: checkpoints.map(moved), agent: moved(agent) };
    return { ...record, ...rows, environment: moved(environment), tenant: { ...record.tenant, id: tenant } };
  }

  /** No computer is made in what is being erased. So if one was, that erasure was done, and must not go on to erase it. */
  private async closeErasuresBefore({
    tenant,
    agentId,
    conversationId,
    purpose,
    createdAt,
  }: ComputerRow): Promise<void> {
    const { store, clock } = this.context;
    for (const row of purpose ? [] : this.erasures) {
      const { target, beganAt } = row;
      const covers =
        target.tenant === tenant &&
        target.agentId === agentId &&
        (target.conversationId ?? conversationId) === conversationId;
      if (!covers || createdAt < beganAt + BARRED_AFTER_MS || !this.erasures.delete(row)) continue;
      await store.commit({
        erasure: { ...row, target: { tenant }, step: ErasureStep.DONE, endedAt: clock.now() },
        events: [],
      });
    }
  }

  private async takeSettings({ tenant, agent, node, environment }: ComputerRecord): Promise<void> {
    const { store } = this.context;
    if (tenant.eventSequence > (this.tenants.get(tenant.id)?.eventSequence ?? -1)) {
      this.tenants.set(tenant.id, tenant);
      await store.commit({ tenant, events: [] });
    }
    const key = agent ? agentKey(refOf(agent)) : '';
    const known = this.newerAgents.get(key) ?? this.agents.get(key);
    if (agent && agent.revision > (known?.revision ?? 0)) this.newerAgents.set(key, agent);
    if (node && !this.nodes.has(node.id)) this.nodes.set(node.id, node);
    if (environment && environment.beganAt >= (this.environments.get(agentKey(environment))?.beganAt ?? 0)) {
      this.environments.set(agentKey(environment), environment);
      await store.commit({ environment, events: [] });
    }
  }

  /** Above all for how long it keeps files. */
  private async updateAgent(row: AgentRow): Promise<void> {
    const ref = refOf(row);
    const { secretEnv, credentials } = this.agents.get(agentKey(ref))?.agent ?? {};
    const agent = Agent.fromPartial({ ...row.agent, secretEnv, credentials });
    await this.context.store.commit({ agent: { ...ref, revisions: [{ ...row, agent }] }, events: [] });
    this.context.log.warn(
      ref,
      'an agent was made or changed since the backup, and lacks any secrets and credentials set since',
    );
  }

  /** The rows to write. Of two with one name, the earlier was deleted. */
  private takeCheckpoint(recorded: CheckpointRow): CheckpointRow[] {
    const known = this.checkpoints.get(nameOf(recorded));
    if (known && known.createdAt > recorded.createdAt) return [];
    const same = known?.id === recorded.id;
    const row = { ...recorded, position: same ? known.position : this.context.store.nextPosition() };
    this.checkpoints.set(nameOf(row), row);
    if (known) this.unconfirmed.get(known.holderId)?.delete(known.id);
    return known && !same ? [this.deleted(known), row] : [row];
  }

  private async settle(row: ComputerRow, complete: boolean): Promise<void> {
    const { store, clock } = this.context;
    if (row.state === ComputerState.DISCARDED) return;
    const archived = row.state === ComputerState.ARCHIVED;
    const gone = complete && !!row.saved?.record && !this.recorded.has(row.id);
    const outdated = gone ? archived : this.recorded.has(row.id);
    const unconfirmed = outdated ? this.unconfirmed.get(row.id) : undefined;
    const checkpoints = Array.from(unconfirmed?.values() ?? [], (each) => this.deleted(each));
    const progress = { ...progressOf(row) };
    let settled: ComputerRow = { ...row, progress, saved: gone ? undefined : row.saved };
    if ((gone && archived) || (await this.isReplaced(row))) {
      const explanation = explain(row.locale, 'discarded', { cause: Cause.REQUESTED });
      settled = { ...settled, state: ComputerState.DISCARDED, explanation, discardedAt: clock.now() };
    } else if (!archived && !row.purpose) {
      progress.since ??= clock.now();
      progress.unrecorded = ++progress.changes;
    } else if (this.withOpenTurns.has(row.id)) progress.edits++;
    else if (checkpoints.length === 0 && !gone) return;
    if (gone) await this.replace(settled, [], { checkpoints });
    else await store.commit({ computer: settled, checkpoints, events: [] });
  }

  /** Its conversation has a later computer. */
  private async isReplaced(row: ComputerRow): Promise<boolean> {
    const { tenant, agentId, conversationId, purpose } = row;
    if (purpose) return false;
    const page = { tenant, agentId, conversationId, limit: AT_ONCE };
    return (await this.context.store.computers(page, { excludeDiscarded: true })).some(
      (each) => orderOf(each) > orderOf(row),
    );
  }

  private deleted(row: CheckpointRow): CheckpointRow {
    return { ...row, gone: { at: this.context.clock.now(), cause: Cause.REQUESTED } };
  }

  private async replace(
    computer: ComputerRow,
    after: ComputerRecord['uses'],
    more: Pick<Writes, 'checkpoints' | 'visit' | 'charges' | 'relabelled'> = {},
  ): Promise<void> {
    const { store, clock } = this.context;
    const before = await store.uses.of(computer.id);
    const uses = changeOfUses(before, after, this.objects.layout.computer(computer.id), clock.now());
    await store.commit({ computer, uses, ...more, events: [] });
  }

  private async forEachComputer(step: (row: ComputerRow) => Promise<void>): Promise<void> {
    for await (const rows of this.context.store.unerased()) await Promise.all(rows.map(step));
  }
}

const nameOf = ({ tenant, name }: CheckpointRow): string => keyIn(tenant, name);

/** Not the time of its making, since the clock may have been set back. */
const orderOf = ({ firstPosition, position }: ComputerRow): number => firstPosition ?? position;

/** The database knows of work since the record was written, as when the backup was made during that save. */
function isLater(known: ComputerRow, recorded: ComputerRow): boolean {
  return known.eventSequence > recorded.eventSequence || progressOf(known).edits > progressOf(recorded).edits;
}
