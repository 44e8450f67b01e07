// The steps of an erasure. Each is safe to repeat, and throws for as long as something of it is left.
import { Cause } from '../../shared/api.js';
import { inBatches } from '../../shared/batches.js';
import { tenantOf } from '../../shared/event-json.js';
import type { Agents } from '../agents/agents.js';
import type { NamedCheckpoints } from '../checkpoints/named.js';
import type { Computer } from '../computers/computer.js';
import type { Directory } from '../computers/registry.js';
import type { Workers } from '../computers/workers.js';
import type { Context } from '../context.js';
import type { Tokens } from '../credentials/tokens.js';
import type { Environments } from '../environments/environments.js';
import { readOwn } from '../events/envelope.js';
import type { Relay } from '../events/relay.js';
import type { EventStream } from '../events/stream.js';
import type { Nodes } from '../nodes/nodes.js';
import { Layout } from '../saves/layout.js';
import type { ObjectStore } from '../saves/object-store.js';
import { type ComputerRow, goneAt } from '../store/rows.js';
import type { Target } from '../store/tenant-rows.js';
import { type Owner, Targets } from '../tenants/targets.js';
import { savePace } from '../timers.js';
import type { UsageSums } from '../usage.js';
import type { Webhooks } from '../webhooks/webhooks.js';

export interface Parts {
  nodes: Nodes;
  registry: Directory;
  workers: Workers;
  agents: Agents;
  named: NamedCheckpoints;
  environments: Environments;
  tokens: Tokens;
  webhooks: Webhooks;
  usage: UsageSums;
  objects?: ObjectStore;
  /** Unset: events wait in the database. */
  broker?: { relay: Relay; stream: EventStream };
}

/** It goes with its last named checkpoint. To discard it sooner would only give those another holder, again and again. */
const isHolder = ({ row, checkpoints, discarded }: Computer): boolean =>
  !!row.purpose && !discarded && checkpoints.size > 0;

export class Steps {
  constructor(
    private readonly context: Context,
    private readonly parts: Parts,
  ) {}

  /** All that is on a node. Files go as far as they can before this says what it waits for. */
  async files(target: Target): Promise<void> {
    const { agents, environments, named, registry, workers, webhooks } = this.parts;
    const { tenant, agentId, conversationId } = target;
    for (const row of agentId ? [] : webhooks.all()) if (row.tenant === tenant) await webhooks.delete(row);
    for (const id of conversationId ? [] : agentId ? [agentId] : agents.ids(tenant)) {
      const ref = { tenant, agentId: id };
      if (agents.find(ref)) await agents.delete(ref, () => workers.discardAll(ref));
      await environments.update(ref);
    }
    // It may be so new that it has no row yet.
    const present = agentId && conversationId && (await registry.recallAt({ tenant, agentId }, conversationId));
    if (present) await this.discard(present.row);
    await this.forEachComputer(target, (row) => this.discard(row));
    for await (const rows of this.context.store.erasable.checkpoints(target))
      for (const { id, name } of rows)
        if (registry.checkpoint(tenant, name)?.id === id) await named.delete(tenant, name, '');
    const away = new Set<string>();
    await this.forEachComputer(target, async (row) => (await this.erase(row)).forEach((nodeId) => away.add(nodeId)));
    if (away.size > 0)
      throw new Error(
        `The node ${[...away].slice(0, 5).join(', ')} is away, and may have files. It must come back, or be removed.`,
      );
  }

  /**
   * Returns `since`, or now if the clock was set back past it. The sweeps that it waits for may then be far off, so each
   * folder gets one more now. The later ones stay, since some are for uploads that have yet to land.
   */
  async followClock(since: number): Promise<number> {
    const { store, clock } = this.context;
    const dueAt = clock.now();
    if (since <= dueAt) return since;
    const sweeps = (await store.erasable.foldersSweptAfter(dueAt)).map((folder) => ({ folder, dueAt }));
    await store.commit({ uses: { added: [], dropped: [], sweeps }, events: [] });
    return dueAt;
  }

  /** `since`: when its computers let go of what they had saved. */
  async savedData(target: Target, since: number): Promise<void> {
    const { store, clock, timers } = this.context;
    const { objects } = this.parts;
    const layout = new Layout(store.installationId);
    let [left, computers] = [0, 0];
    await this.forEachComputer(target, async ({ id }) => {
      const folder = layout.computer(id);
      computers++;
      if (!objects && (await store.erasable.sweepsDue(Number.MAX_SAFE_INTEGER, folder)))
        throw new Error('It was saved in an object store. Start the coordinator with that --object-store.');
      objects?.requireWorking();
      const unused = new Set(await objects?.list(folder));
      for await (const use of unused.size > 0 ? store.uses.in(folder) : [])
        for (const leaf of use.objects) unused.delete(`${folder}/${leaf}`);
      if (unused.size === 0) return;
      left += unused.size;
      await store.commit({ uses: { added: [], dropped: [], sweeps: [{ folder, dueAt: clock.now() }] }, events: [] });
    });
    // What only its forks' sources had for it is in their folders, whose sweeps were due by then.
    if (left > 0 || (objects && computers > 0 && (await store.erasable.sweepsDue(since + savePace(timers).gapMs))))
      throw new Error('The object store is being swept.');
  }

  async rows(target: Target): Promise<void> {
    const { erasable } = this.context.store;
    await this.parts.usage.anonymise(target);
    await erasable.deleteTurns(target);
    await erasable.deleteRest(target);
  }

  /** Of several targets in one tenant, since this reads all of that tenant's events. */
  async events(tenant: string, targets: Target[], signal: AbortSignal): Promise<void> {
    const { store } = this.context;
    const { broker } = this.parts;
    const erased = new Targets(targets.map((target) => [target, true]));
    const unwanted = (body: string): boolean => {
      const event = readOwn(store.installationId, body);
      if (!event || tenantOf(event) !== tenant) return false;
      const data = event.data as Owner & Partial<Record<'computer' | 'turn' | 'checkpoint' | 'environment', Owner>>;
      return [data, data.computer, data.turn, data.checkpoint, data.environment].some(
        (owner) => owner && erased.over(owner),
      );
    };
    // Subscribers should hear that its turns ended, and that its computers were discarded.
    await store.settled();
    await broker?.relay.flush();
    await this.parts.webhooks.deliverer?.catchUp(tenant);
    await store.outbox.erase(unwanted);
    await broker?.relay.letGo();
    await broker?.stream.erase(tenant, unwanted, signal);
    await store.erasable.scrub();
  }

  /** With the hidden computers that have held its named checkpoints, or carry one of its checkpoints to another node. */
  private async forEachComputer(target: Target, step: (row: ComputerRow) => Promise<unknown>): Promise<void> {
    const { store } = this.context;
    const origins = new Set<string | undefined>();
    const visit = (row: ComputerRow): Promise<unknown> => (target.conversationId && origins.add(row.id), step(row));
    for await (const rows of store.erasable.computers(target)) await inBatches(rows, visit);
    for await (const rows of target.conversationId ? store.erasable.checkpoints(target) : [])
      for (const id of new Set(rows.map(({ holderId }) => holderId))) {
        const holder = await store.computer(id);
        if (holder?.purpose) await visit(holder);
      }
    for (const { row } of origins.size > 0 ? [...this.parts.registry.all()] : [])
      if (row.purpose && !row.buildId && origins.has(row.originId)) await step(row);
  }

  /** Nothing is to be rescued from a copy that was left on a lost node. */
  private async discard(row: ComputerRow): Promise<void> {
    const computer = goneAt(row) === undefined && (await this.parts.registry.recall(row.id));
    if (!computer) return;
    await this.parts.workers.run(computer, async (worker) => {
      const { spares } = computer.row;
      if (spares?.some(({ stranded }) => stranded))
        await worker.change((change) =>
          change.update({ spares: spares.map(({ nodeId, copyId }) => ({ nodeId, copyId })) }),
        );
      if (!computer.discarded && !isHolder(computer)) await worker.discard(Cause.REQUESTED);
    });
  }

  /** Returns the nodes that may still have a copy. */
  private async erase({ id }: ComputerRow): Promise<string[]> {
    const { nodes, registry, workers } = this.parts;
    const computer = registry.find(id);
    if (computer) {
      if (isHolder(computer)) throw new Error('Its named checkpoints are being deleted.');
      if (computer.node.row.keyId && !nodes.answering(computer.node)) return [computer.node.id];
      await workers.run(computer, async (worker) => (await worker.discard(Cause.REQUESTED), worker.disposal.erase()));
    }
    const row = await this.context.store.computer(id);
    if (row && goneAt(row) === undefined) throw new Error('Its files are being deleted.');
    const away: string[] = [];
    for (const { nodeId, copyId } of row?.spares ?? []) {
      const node = nodes.get(nodeId);
      if (nodes.answering(node)) await (await nodes.reach(node)).moves.dropCopy({ computerId: id, copyId });
      else if (!node.row.removed) away.push(nodeId);
    }
    return away;
  }
}
