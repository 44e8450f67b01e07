import { createHmac, randomBytes } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { base32 } from 'rfc4648';
import {
  type Actor,
  BeginTurnRequest,
  Cause,
  CheckpointRef,
  ComputerState,
  type SandboxNetwork,
} from '../../shared/api.js';
import { CasuloError, hasReason, quoted } from '../../shared/errors.js';
import { parseNetwork } from '../../shared/network.js';
import { type Agents, DEFAULT_AGENT } from '../agents/agents.js';
import { termsOf } from '../agents/edit.js';
import type { NamedCheckpoints } from '../checkpoints/named.js';
import type { Restores } from '../checkpoints/restores.js';
import type { Computer } from '../computers/computer.js';
import type { Directory } from '../computers/registry.js';
import { pause } from '../computers/sandbox.js';
import { networkWith } from '../computers/settings.js';
import type { Worker } from '../computers/worker.js';
import type { Workers } from '../computers/workers.js';
import type { Context } from '../context.js';
import { Locks } from '../locks.js';
import { type AgentRef, type Arrival, type CheckpointRow, keyIn, type SandboxRow } from '../store/rows.js';
import { checkPrivateRanges } from '../tenants/rules.js';
import type { Tenants } from '../tenants/tenants.js';
import type { Turns } from '../turns/turns.js';
import { labelsOf } from './metadata.js';

const SANDBOX_ID = /^s[a-z2-7]{24}$/;
/** The templates that E2B's SDKs ask for by themselves. */
export const USUAL_TEMPLATES = ['', 'base', 'code-interpreter-v1'];
/** The start of the name of the checkpoint that a fork is made from. */
const FORKING = 'forking ';
/** If a crash keeps its first turn from beginning, a sandbox times out after this. */
const START_MS = 15 * 60_000;
const REMEMBERED_IDS = 100_000;

interface Parts {
  tenants: Tenants;
  agents: Agents;
  registry: Directory;
  workers: Workers;
  turns: Turns;
  named: NamedCheckpoints;
  restores: Restores;
}

export interface Asker {
  tenant: string;
  actor: Actor;
}

export type NewSandbox = Pick<
  SandboxRow,
  'template' | 'timeoutMs' | 'atTimeout' | 'metadata' | 'network' | 'autoResume' | 'privatePorts'
> & { env?: Record<string, string> };

/** Makes, finds, pauses and resumes sandboxes. Their state is in their computers' rows, and upkeep times them out. */
export class Sandboxes {
  private readonly locks = new Locks();
  private readonly computerIds = new LRUCache<string, string>({ max: REMEMBERED_IDS });
  /** Resolves once the checkpoints of forks that a crash cut short are deleted. */
  readonly tidied: Promise<unknown>;

  /** `key` is the installation's own. */
  constructor(
    private readonly context: Context,
    private readonly parts: Parts,
    private readonly key: string,
    checkpoints: CheckpointRow[],
  ) {
    const left = checkpoints.filter(isForking);
    this.tidied = Promise.all(left.map(({ tenant, name }) => this.dropCheckpoint(tenant, name)));
  }

  /** In any tenant. */
  async find(id: string): Promise<Computer | undefined> {
    if (!SANDBOX_ID.test(id)) return undefined;
    const computerId = this.computerIds.get(id) ?? (await this.context.store.sandboxes.computerIdOf(id));
    const computer = computerId ? await this.parts.registry.recall(computerId) : undefined;
    const found = computer?.discarded ? undefined : computer;
    this.computerIds.set(id, found?.row.id);
    return found;
  }

  async get(tenant: string, id: string): Promise<Computer> {
    const computer = await this.find(id);
    if (computer?.row.tenant === tenant) return computer;
    throw noSuchSandbox(id);
  }

  /** Something that only this installation can work out. */
  secret(...about: string[]): Buffer {
    return createHmac('sha256', this.key).update(JSON.stringify(about)).digest();
  }

  create(asker: Asker, wanted: NewSandbox, requestId: string, signal: AbortSignal): Promise<Computer> {
    const id = idFrom(requestId ? this.secret('id', keyIn(asker.tenant, requestId)) : randomBytes(16));
    return this.locks.exclusive(id, async () => {
      const earlier = requestId && (await this.find(id));
      if (!earlier) return this.make(id, asker, wanted, this.templateOf(asker.tenant, wanted.template), signal);
      await this.run(earlier, asker, wanted.timeoutMs, signal);
      return earlier;
    });
  }

  /** Each fork succeeds or fails by itself. */
  async fork(
    asker: Asker,
    id: string,
    { count, timeoutMs }: { count: number; timeoutMs: number },
    signal: AbortSignal,
  ): Promise<PromiseSettledResult<Computer>[]> {
    const { tenant } = asker;
    const { row } = await this.get(tenant, id);
    const { template, atTimeout, metadata, network, autoResume, privatePorts } = row.sandbox as SandboxRow;
    const wanted = { template, atTimeout, metadata, network, autoResume, privatePorts, timeoutMs, env: row.env };
    const name = FORKING + randomBytes(8).toString('hex');
    await this.parts.named.create(tenant, { computerId: row.id, name, requestId: name });
    const source = { agentId: row.agentId, checkpoint: name };
    const forks = await Promise.allSettled(
      Array.from({ length: count }, () => this.make(idFrom(randomBytes(16)), asker, wanted, source, signal)),
    );
    await this.dropCheckpoint(tenant, name);
    return forks;
  }

  pause(computer: Computer, stop: boolean): Promise<boolean> {
    return this.locks.exclusive(computer.row.conversationId, () =>
      this.with(computer, (worker) => pause(worker, stop)),
    );
  }

  /** Returns what its new turn found, or undefined if it was running. */
  resume(
    computer: Computer,
    asker: Asker,
    timeoutMs: number,
    signal: AbortSignal,
    reboot = false,
  ): Promise<Arrival | undefined> {
    return this.locks.exclusive(computer.row.conversationId, () =>
      this.run(computer, asker, timeoutMs, signal, reboot),
    );
  }

  setTimeout(computer: Computer, timeoutMs: number): Promise<void> {
    return this.with(computer, async (worker, { endAt }) => {
      if (endAt === undefined)
        throw new CasuloError('TURN_ENDED', 'The sandbox is paused, so it has no timeout. Resume it first.');
      await worker.change((change) => change.updateSandbox({ timeoutMs, endAt: change.at + timeoutMs }));
    });
  }

  setNetwork(computer: Computer, network: SandboxNetwork | undefined): Promise<void> {
    this.checkNetwork(computer.row, network);
    return this.with(computer, async (worker, sandbox) => {
      await worker.change((change) => change.updateSandbox({ network }));
      // A paused one takes it as it next starts, which is before anything in it runs.
      if (sandbox.turnId || computer.runs) await worker.start();
    });
  }

  private async make(
    id: string,
    asker: Asker,
    { env, ...wanted }: NewSandbox,
    { agentId, checkpoint }: { agentId: string; checkpoint?: string },
    signal: AbortSignal,
  ): Promise<Computer> {
    const { agents, registry, restores, turns, workers } = this.parts;
    const ref = { tenant: asker.tenant, agentId };
    if (agents.get(ref).agent.sharedEnvironment)
      throw new CasuloError(
        'SHARED_ENVIRONMENT',
        `The agent ${quoted(agentId)} has one computer for all its conversations, so it cannot be a template.`,
      );
    this.checkNetwork(ref, wanted.network);
    const labels = labelsOf(wanted.metadata);
    const own = { env, labels, sandbox: { ...wanted, keyIds: [], endAt: this.context.clock.now() + START_MS } };
    const place = { ...ref, conversationId: id };
    const forking = { ...place, checkpoint: CheckpointRef.fromPartial({ name: checkpoint }), requestId: id };
    const fork = checkpoint ? await restores.fork(forking, own) : undefined;
    try {
      const request = BeginTurnRequest.fromPartial({ ...place, labels });
      const sandbox = { timeoutMs: wanted.timeoutMs, ...(fork ? { computer: fork } : { own }) };
      const { computerId } = await turns.begin({ ...request, ...ref, caller: asker.actor, sandbox }, signal);
      this.computerIds.set(id, computerId);
      return await registry.usable(computerId);
    } catch (error) {
      if (fork) await workers.run(fork, (worker) => worker.discard(Cause.REQUESTED));
      throw error;
    }
  }

  private async run(
    computer: Computer,
    { actor }: Asker,
    timeoutMs: number,
    signal: AbortSignal,
    reboot = false,
  ): Promise<Arrival | undefined> {
    const wasRunning = await this.with(computer, async (worker, { turnId, endAt = 0 }) => {
      if (turnId)
        await worker.change((change) =>
          change.openSandbox(actor, change.at + timeoutMs > endAt ? timeoutMs : undefined),
        );
      return !!turnId;
    });
    if (wasRunning) return undefined;
    const { tenant, agentId, conversationId, boot } = computer.row;
    const request = BeginTurnRequest.fromPartial({ agentId, conversationId });
    const sandbox = { timeoutMs, computer, stopBoot: reboot ? boot : undefined };
    return (await this.parts.turns.begin({ ...request, tenant, caller: actor, sandbox }, signal)).began;
  }

  private with<T>(computer: Computer, job: (worker: Worker, sandbox: SandboxRow) => Promise<T>): Promise<T> {
    return this.parts.workers.run(computer, (worker) => {
      const { sandbox, state, conversationId } = computer.row;
      if (!sandbox || state === ComputerState.DISCARDED) throw noSuchSandbox(conversationId);
      return job(worker, sandbox);
    });
  }

  private templateOf(tenant: string, template: string): { agentId: string; checkpoint?: string } {
    const { agents, registry } = this.parts;
    if (agents.find({ tenant, agentId: template })) return { agentId: template };
    const checkpoint = registry.checkpoint(tenant, template);
    if (checkpoint) return { agentId: checkpoint.agentId, checkpoint: template };
    if (USUAL_TEMPLATES.includes(template)) return { agentId: DEFAULT_AGENT };
    throw new CasuloError(
      'AGENT_NOT_FOUND',
      `There is no template ${quoted(template)}. A template is an agent or a named checkpoint: make one with "casulo agent put".`,
    );
  }

  private checkNetwork(ref: AgentRef, network: SandboxNetwork | undefined): void {
    if (!network) return;
    parseNetwork(networkWith(termsOf(this.parts.agents.get(ref).agent).network, network));
    checkPrivateRanges(this.parts.tenants.get(ref.tenant).row, network.allow);
  }

  private async dropCheckpoint(tenant: string, name: string): Promise<void> {
    await this.parts.named.delete(tenant, name, '').catch((err: unknown) => {
      if (!hasReason(err, 'CHECKPOINT_NOT_FOUND'))
        this.context.log.warn({ err }, "a fork's checkpoint stays until the coordinator next starts");
    });
  }
}

const isForking = ({ name, requestId }: Pick<CheckpointRow, 'name' | 'requestId'>): boolean =>
  name.startsWith(FORKING) && requestId === name;

const idFrom = (bytes: Buffer): string => `s${base32.stringify(bytes.subarray(0, 15)).toLowerCase()}`;

function noSuchSandbox(id: string): CasuloError {
  return new CasuloError(
    'SANDBOX_NOT_FOUND',
    `There is no sandbox ${quoted(id)}. It may have been killed, or timed out.`,
  );
}
