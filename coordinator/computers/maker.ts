import { randomBytes } from 'node:crypto';
import { Cause, ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import type { Beginning } from '../../shared/node-protocol.js';
import { sizeOf, termsFor } from '../agents/edit.js';
import type { Locks } from '../locks.js';
import type { Node } from '../nodes/node.js';
import { NO_PROGRESS } from '../saves/progress.js';
import { type AgentRow, type ComputerRow, type Hidden, NOT_METERED, NOWHERE, refOf } from '../store/rows.js';
import type { Change } from './change.js';
import { type Computer, homeOf } from './computer.js';
import { type Choice, withInheritance } from './inheritance.js';
import type { Mover } from './mover.js';
import { needsProxy } from './permits.js';
import type { Fleet, Origin } from './fleet.js';
import { requireRoom } from './quota-share.js';
import { withOwnNetwork } from './settings.js';
import type { Worker } from './worker.js';

const PLACEMENT_ATTEMPTS = 3;

/** It counts as busy until `unclaim` is called. */
export interface Claimed {
  worker: Worker;
  unclaim: () => void;
  /** Its node's number for the turn that is beginning. 0 if that has no checkpoints. */
  turnNumber: number;
}

/** A built environment, which a node needs a copy of before it can start a computer from it. */
export interface Environment {
  copyOn(node: Node): Computer | undefined;
  bringTo(node: Node): Promise<void>;
}

/** Makes computers: new ones, and copies of a checkpoint. One that cannot be made is discarded whole. */
export class Maker {
  constructor(
    private readonly fleet: Fleet,
    private readonly mover: Mover,
    /** Of each computer's jobs. A conversation's has been entered by the caller. */
    private readonly queues: Locks,
    private readonly workerOf: (computer: Computer) => Worker,
  ) {}

  /** Places and starts one. It counts as busy, for the turn that is to begin on it. */
  async create(
    agent: AgentRow,
    owner: Partial<ComputerRow>,
    beginning?: Beginning,
    environment?: Environment,
  ): Promise<Claimed> {
    const { placer, registry, nodes } = this.fleet;
    const size = sizeOf(agent.agent);
    const tenant = this.fleet.tenants.get(agent.tenant);
    const growsTo = termsFor(tenant.row, agent.agent).maxSize || undefined;
    const run = { size, growsTo, turn: !owner.purpose };
    requireRoom(tenant, run);
    const tried: Node[] = [];
    // A node agent of version 0.1 knows nothing of environments or proxies. If all are such, the start says so.
    const proxied =
      needsProxy(withOwnNetwork(agent.agent, owner), owner.credentials) &&
      nodes.all().some(({ capacity }) => capacity.proxies);
    const unfit = (): Node[] =>
      nodes
        .all()
        .filter(
          ({ capacity }) => ((environment ?? owner.purpose) && !capacity.ownDisks) || (proxied && !capacity.proxies),
        );
    const lacking = (): Node[] => (environment ? nodes.all().filter((each) => !environment.copyOn(each)) : unfit());
    await placer.awaitRoom(size);
    if (environment) await this.spread(environment, size, unfit());
    let node = placer.chooseFor(agent.tenant, size, lacking());
    for (;;) {
      const origin = environment?.copyOn(node);
      const diskBytes = origin?.row.diskBytes;
      requireRoom(tenant, run);
      if (owner.purpose) tenant.requireStorage(0);
      else this.requireRoomIn(agent, owner.conversationId, diskBytes);
      const environmentId = origin?.row.id;
      origin?.touch();
      const id = owner.purpose ? undefined : node.takeWarmId((each) => !!registry.find(each), environmentId);
      const row = this.newRow(node, {
        ...fieldsOf(agent),
        ...owner,
        ...(id && { id }),
        originId: environmentId,
        growsTo,
        diskBytes,
      });
      const worker = this.workerOf(registry.add(row));
      const [unclaim, giveBack] = [worker.computer.claim(run), origin?.borrow()];
      const start = async (): Promise<number> => {
        try {
          // Stored first, so that a crash from here on leaves no container that the database does not know.
          await worker.change((change) => change.update({}));
          return await worker.start(agent.agent, { createSize: size, environmentId, beginning });
        } catch (error) {
          unclaim();
          await worker.discard(Cause.CRASHED);
          throw error;
        }
      };
      try {
        // A conversation's queue has been entered already. A hidden computer's is named by its id.
        const turnNumber = await (owner.purpose ? this.queues.exclusive(homeOf(row), start) : start());
        return { worker, unclaim, turnNumber };
      } catch (error) {
        // A node may refuse although it seemed to have room, so another one is tried.
        if (!hasReason(error, 'NO_CAPACITY', 'NODE_UNAVAILABLE') || tried.push(node) === PLACEMENT_ATTEMPTS)
          throw error;
        try {
          if (environment) await this.spread(environment, size, [...tried, ...unfit()]);
          node = placer.chooseFor(agent.tenant, size, [...tried, ...lacking()]);
        } catch {
          throw error;
        }
      } finally {
        giveBack?.();
      }
    }
  }

  /** Makes a conversation's computer, stopped, on the node that has the origin. */
  fork(agent: AgentRow, owner: Partial<ComputerRow>, origin: Origin): Promise<Worker> {
    const [originId, diskBytes] = [origin.computer.row.id, origin.bytes ?? origin.computer.current.diskBytes];
    this.requireRoomIn(agent, owner.conversationId, diskBytes);
    return this.copy(origin, this.newRow(origin.computer.node, { ...fieldsOf(agent), ...owner, originId, diskBytes }));
  }

  /** Places and starts a hidden computer with the agent's settings. */
  async createHidden(agent: AgentRow, hidden: Hidden): Promise<Computer> {
    const { worker, unclaim } = await this.create(agent, hidden);
    unclaim();
    return worker.computer;
  }

  /** Makes a hidden, stopped computer on the node that has the origin. `then` has its worker before any other job. */
  copyHidden(
    origin: Origin,
    hidden: Hidden,
    pins?: string[],
    then?: (worker: Worker) => Promise<void>,
  ): Promise<Computer> {
    const { size, id: originId } = origin.computer.row;
    const diskBytes =
      hidden.purpose === 'environment' ? (origin.bytes ?? origin.computer.current.diskBytes) : undefined;
    const row = this.newRow(origin.node ?? origin.computer.node, { ...hidden, size, originId, diskBytes });
    return this.queues.exclusive(homeOf(row), async () => {
      const worker = await this.copy(origin, row, pins);
      await then?.(worker);
      return worker.computer;
    });
  }

  /** Makes a hidden, archived computer with some of another's saved snapshots. No node has a part in it. */
  copySaved(
    source: Computer,
    choose: Choice,
    hidden: Hidden,
    also: (change: Change, copy: Computer) => void,
  ): Promise<Computer> {
    const { registry, nodes } = this.fleet;
    // Its files have booted before.
    const archived = { size: source.row.size, state: ComputerState.ARCHIVED, copyId: 'none', boot: 1 };
    const row = this.newRow(nodes.get(NOWHERE), { ...hidden, ...archived });
    return withInheritance(this.fleet, source, choose, (inherit) =>
      this.queues.exclusive(homeOf(row), async () => {
        const copy = registry.add(row);
        try {
          await this.workerOf(copy).change((change) => (inherit(change), also(change, copy)));
        } catch (error) {
          registry.forget(copy);
          throw error;
        }
        return copy;
      }),
    );
  }

  /** Works with a hidden copy of the origin on another node. Upkeep then discards that, unless it is still wanted. */
  async withCopyOn(
    target: Node,
    origin: Origin,
    hidden: Hidden,
    work: (copy: Computer) => Promise<void>,
  ): Promise<void> {
    let giveBack: (() => void) | undefined;
    try {
      const copy = await this.copyHidden(origin, hidden, [], (worker) => {
        giveBack = worker.computer.borrow();
        return worker.beginMove(target);
      });
      const failure = await this.mover.finish(copy);
      if (failure) throw failure;
      if (copy.discarded) throw new CasuloError('UNAVAILABLE', 'The copy for another node was lost. Try again.');
      await work(copy);
    } finally {
      giveBack?.();
    }
  }

  /** Has the environment brought to the best node. It waits for that only if no node that has it already has room. */
  private async spread(environment: Environment, size: string, except: Node[]): Promise<void> {
    const { placer, nodes } = this.fleet;
    const best = placer.choose(size, except);
    if (environment.copyOn(best)) return;
    const bringing = environment.bringTo(best);
    if (!nodes.all().some((node) => !except.includes(node) && environment.copyOn(node) && placer.fits(node, size)))
      await bringing;
  }

  private async copy(origin: Origin, row: ComputerRow, pins?: string[]): Promise<Worker> {
    const worker = this.workerOf(this.fleet.registry.add(row));
    try {
      await worker.change((change) => change.update({}));
      await worker.history.copyFrom(origin, pins);
      return worker;
    } catch (error) {
      await worker.discard(Cause.REQUESTED);
      throw error;
    }
  }

  private requireRoomIn(row: AgentRow, conversationId?: string, diskBytes = 0): void {
    const [{ agent }, tenant] = [row, this.fleet.tenants.get(row.tenant)];
    tenant.requireNotErasing({ agentId: agent.id, conversationId });
    tenant.requireStorage(diskBytes);
    if (!agent.maxComputers || this.fleet.registry.countOf(refOf(row)) < agent.maxComputers) return;
    throw new CasuloError(
      'LIMIT_EXCEEDED',
      `The agent has reached its max_computers of ${agent.maxComputers}. Discard a computer ("casulo rm"), or raise that (--max-computers).`,
    );
  }

  private newRow(
    node: Node,
    fields: Pick<ComputerRow, 'tenant' | 'agentId' | 'size'> & Partial<ComputerRow>,
  ): ComputerRow {
    const { store, clock } = this.fleet.context;
    const now = clock.now();
    return {
      ...{ id: `c${randomBytes(8).toString('hex')}`, position: store.nextPosition(), nodeId: node.id },
      ...{ conversationId: '', locale: '', agentRevision: 0, sizeRevision: 0 },
      ...{ state: ComputerState.STARTING, createdAt: now, usedAt: now },
      ...{ boot: 0, factSequence: 0, eventSequence: 0, hadTurn: false, runningSeconds: 0, cpuSeconds: 0 },
      progress: NO_PROGRESS,
      metered: NOT_METERED,
      ...fields,
    };
  }
}

type AgentFields = Pick<ComputerRow, 'tenant' | 'agentId' | 'size' | 'locale' | 'agentRevision' | 'sizeRevision'>;

function fieldsOf({ tenant, agent, revision, sizeRevision }: AgentRow): AgentFields {
  return {
    tenant,
    agentId: agent.id,
    size: sizeOf(agent),
    locale: agent.locale,
    agentRevision: revision,
    sizeRevision,
  };
}
