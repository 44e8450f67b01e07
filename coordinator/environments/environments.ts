import { randomBytes } from 'node:crypto';
import { Semaphore } from 'async-mutex';
import {
  type Agent,
  BuildState,
  Cause,
  type Environment as View,
  type WatchEnvironmentResponse,
} from '../../shared/api.js';
import { inBatches } from '../../shared/batches.js';
import { toDate } from '../../shared/clock.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError, hasReason, messageOf, quoted } from '../../shared/errors.js';
import type { EventType } from '../../shared/events.js';
import { LIMITS } from '../../shared/limits.js';
import { sha256 } from '../../shared/tokens.js';
import type { Computer } from '../computers/computer.js';
import type { Need } from '../computers/plan.js';
import type { Environment } from '../computers/maker.js';
import type { Context } from '../context.js';
import { announce } from '../events/envelope.js';
import { Locks } from '../locks.js';
import { agentKey, type AgentRef, type AgentRow, type ComputerRow, type EnvironmentRow, refOf } from '../store/rows.js';
import { build, type Parts } from './builder.js';
import { Copies } from './copies.js';
import { BuildLog } from './log.js';

const RETRY_MS = 1000;
const WAITED_OUT = ['NO_CAPACITY', 'NODE_UNAVAILABLE', 'UNSAVED_WORK', 'QUOTA_EXCEEDED'] as const;
const STORED_LOG_CHARACTERS = 32 * 1024;

/** A build that this coordinator is carrying out. `problem`: why its last try could not go on. */
interface Run {
  buildId: string;
  log: BuildLog;
  over: AbortController;
  problem?: CasuloError;
}

const sourceOf = (agent: Agent | undefined): string | undefined =>
  agent?.setup || agent?.checkpoint ? sha256(JSON.stringify([agent.setup, agent.checkpoint])) : undefined;

/** Keeps each agent's environment in step with its `setup` or `checkpoint`, and alone writes their rows. */
export class Environments {
  private readonly rows = new Map<string, EnvironmentRow>();
  private readonly runs = new Map<string, Run>();
  private readonly copies: Copies;
  private readonly locks = new Locks();
  private readonly slots = new Semaphore(LIMITS.setup.atOnce);
  private readonly changed = new Condition();
  private stopped = false;

  constructor(
    private readonly context: Context,
    private readonly parts: Parts,
    rows: EnvironmentRow[],
  ) {
    this.copies = new Copies(context, parts);
    for (const row of rows) this.rows.set(agentKey(row), row);
  }

  /** Goes on with the builds, and the changes to agents, that an earlier coordinator left. */
  async start(): Promise<void> {
    for (const ref of [...this.rows.values(), ...this.parts.agents.all()]) await this.update(ref);
  }

  stop(): void {
    this.stopped = true;
    for (const { over } of this.runs.values()) over.abort();
  }

  /** Begins a build if the agent needs one. `again`: even if it has one. */
  async update(ref: AgentRef, again?: { requestId: string }): Promise<void> {
    if (!sourceOf(this.parts.agents.find(ref)) && !this.rows.has(agentKey(ref))) return;
    await this.locks.exclusive(agentKey(ref), async () => {
      const [source, row] = [sourceOf(this.parts.agents.find(ref)), this.rows.get(agentKey(ref))];
      if (!source) return this.remove(ref);
      const kept = !!row?.servingId && this.parts.registry.ofBuild(row.servingId).length > 0;
      const lost = row?.state === BuildState.READY && !this.copies.areAtHand(row.servingId);
      const asked =
        again && row?.state !== BuildState.BUILDING && (!again.requestId || again.requestId !== row?.requestId);
      if (row?.source !== source || lost || asked) {
        const fresh = {
          tenant: ref.tenant,
          agentId: ref.agentId,
          source,
          buildId: `e${randomBytes(8).toString('hex')}`,
          requestId: again?.requestId,
        };
        const begun = { state: BuildState.BUILDING, beganAt: this.context.clock.now() };
        await this.save({ ...fresh, ...begun, servingId: kept ? row.servingId : undefined }, 'environment.building');
      }
      this.resume(ref);
    });
  }

  async get(ref: AgentRef): Promise<View> {
    await this.update(ref);
    return this.view(this.rowOf(ref));
  }

  /** Follows a later build too, if one takes the place of the first. */
  async *watch(ref: AgentRef, signal: AbortSignal): AsyncGenerator<WatchEnvironmentResponse> {
    await this.update(ref);
    let sent = { buildId: '', log: new BuildLog(), position: 0, view: '' };
    while (!signal.aborted) {
      const row = this.rowOf(ref);
      const [environment, run] = [this.view(row), this.runs.get(agentKey(ref))];
      if (sent.buildId !== row.buildId) {
        const log = run?.buildId === row.buildId ? run.log : new BuildLog(row.log, row.logLength);
        sent = { buildId: row.buildId, log, position: 0, view: '' };
      }
      const [log, view] = [sent.log.from(sent.position), JSON.stringify(environment)];
      const news = log !== '' || view !== sent.view;
      sent = { ...sent, position: sent.log.length, view };
      if (news) yield { environment, log, logLength: sent.position };
      if (row.state !== BuildState.BUILDING) return;
      if (!news) await this.changed.next(signal);
    }
  }

  /** Resolves once a new computer can be made: at once if a build serves, and otherwise when the first is over. */
  async awaitServing(ref: AgentRef, signal: AbortSignal): Promise<void> {
    await this.update(ref);
    const waits = (): boolean => {
      const row = this.rows.get(agentKey(ref));
      const building = row?.state === BuildState.BUILDING && !this.runs.get(agentKey(ref))?.problem;
      return building && !this.copies.areAtHand(row.servingId);
    };
    if (!(await this.changed.until(() => !waits(), signal)))
      throw new CasuloError('CANCELLED', "The call was cancelled while the agent's environment was being built.");
  }

  /** What the agent's new computers start from. Throws if it has an environment and no build of it serves. */
  serving(given: AgentRow): Environment | undefined {
    const { agent } = given;
    if (!sourceOf(agent)) return undefined;
    const row = this.rows.get(agentKey(refOf(given)));
    if (row?.servingId && this.copies.areAtHand(row.servingId)) return this.copies.of(row.servingId);
    if (row?.state === BuildState.FAILED)
      throw new CasuloError(
        'SETUP_FAILED',
        `The environment of the agent ${quoted(agent.id)} was not built. ${row.error}`,
      );
    throw (
      this.runs.get(agentKey(refOf(given)))?.problem ??
      new CasuloError('UNAVAILABLE', "The agent's environment is being built. Try again.")
    );
  }

  /** What a hidden computer that holds an environment is still needed for. */
  needOf(computer: Computer): Need {
    const { buildId } = computer.row;
    const row = this.rows.get(agentKey(computer.row));
    // Also between two tries, since a move would stop its script, and lose the record that it has run.
    if (row?.state === BuildState.BUILDING && row.buildId === buildId) return 'borrowed';
    return row?.servingId === buildId && !this.copies.isSurplus(computer) ? 'wanted' : 'unwanted';
  }

  /** The row of the environment that a hidden computer holds, if that serves and no build is under way. */
  servedBy(hidden: ComputerRow): EnvironmentRow | undefined {
    const [{ buildId }, row] = [hidden, this.rows.get(agentKey(hidden))];
    return buildId && row?.servingId === buildId && row.state !== BuildState.BUILDING ? row : undefined;
  }

  /** It is the last copy of an environment that the agent's present `setup` or `checkpoint` may not give again. */
  isIrreplaceable({ row: hidden, node, discarded }: Computer): boolean {
    const [{ buildId }, row] = [hidden, this.rows.get(agentKey(hidden))];
    if (!buildId || discarded || row?.servingId !== buildId || row.state === BuildState.READY) return false;
    return this.parts.registry.ofBuild(buildId).every((copy) => copy.node === node);
  }

  private rowOf(ref: AgentRef): EnvironmentRow {
    this.parts.agents.get(ref);
    const row = this.rows.get(agentKey(ref));
    if (row) return row;
    throw new CasuloError('NO_ENVIRONMENT', `The agent ${quoted(ref.agentId)} has neither a setup nor a checkpoint.`);
  }

  private view(row: EnvironmentRow): View {
    const { agentId, buildId, state, error = '', servingId = '', beganAt, endedAt } = row;
    const run = this.runs.get(agentKey(row));
    const problem = (state === BuildState.BUILDING && run?.buildId === buildId && run.problem?.message) || '';
    const times = { beginTime: toDate(beganAt), endTime: toDate(endedAt) };
    return { agentId, buildId, state, error, servingBuildId: servingId, problem, ...times };
  }

  private resume(ref: AgentRef): void {
    const [row, earlier] = [this.rows.get(agentKey(ref)), this.runs.get(agentKey(ref))];
    if (row?.state !== BuildState.BUILDING || earlier?.buildId === row.buildId || this.stopped) return;
    earlier?.over.abort();
    const run = { buildId: row.buildId, log: new BuildLog(), over: new AbortController() };
    this.runs.set(agentKey(ref), run);
    void this.carryOut(ref, run).finally(() => this.runs.get(agentKey(ref)) === run && this.runs.delete(agentKey(ref)));
    this.changed.notify();
  }

  private async carryOut(ref: AgentRef, run: Run): Promise<void> {
    const { clock, log } = this.context;
    const { signal } = run.over;
    for (; !signal.aborted; await clock.sleep(RETRY_MS, signal)) {
      try {
        const error = await this.parts.tenants.share('builds', ref.tenant, '', () =>
          this.slots.runExclusive(() => this.attempt(ref, run)),
        );
        const ended = {
          endedAt: clock.now(),
          secrets: undefined,
          logLength: run.log.length,
          log: run.log.from(run.log.length - STORED_LOG_CHARACTERS),
        };
        if (error) await this.amend(ref, run, { ...ended, state: BuildState.FAILED, error }, 'environment.failed');
        else
          await this.amend(
            ref,
            run,
            { ...ended, state: BuildState.READY, servingId: run.buildId },
            'environment.ready',
          );
        return;
      } catch (error) {
        if (!(error instanceof CasuloError) && !signal.aborted) log.warn({ err: error }, 'a build will be tried again');
        run.problem = hasReason(error, ...WAITED_OUT) ? error : undefined;
        this.changed.notify();
      }
    }
  }

  /** Returns why the build failed, if it did. Throws if it is to be tried again. */
  private async attempt(ref: AgentRef, run: Run): Promise<string | undefined> {
    const { buildId, log, over } = run;
    over.signal.throwIfAborted();
    const [agent, row] = [this.parts.agents.get(ref), this.rows.get(agentKey(ref))];
    if (sourceOf(agent.agent) !== row?.source) throw new CasuloError('UNAVAILABLE', 'The agent has changed.');
    run.problem = undefined;
    const given = row?.secrets ?? [];
    const fresh = Object.entries(agent.agent.secretEnv).filter(([, value]) => !given.some((each) => each[1] === value));
    const secrets = [...given, ...fresh];
    if (fresh.length > 0) await this.amend(ref, run, { secrets });
    try {
      await build(this.parts, {
        ...{ buildId, agent, secrets, log, scripted: !!row?.scripted, signal: over.signal },
        onLog: () => this.changed.notify(),
        noteScripted: (scripted) => this.amend(ref, run, { scripted }),
      });
      return undefined;
    } catch (error) {
      const waits = hasReason(error, ...WAITED_OUT);
      const passing = hasReason(error, 'COMPUTER_DISCARDED', 'CANCELLED', 'DEADLINE_EXCEEDED');
      if (waits || passing || !(error instanceof CasuloError) || error.retryable) throw error;
      return messageOf(error);
    }
  }

  /** Does nothing once another build has taken its place. */
  private amend(ref: AgentRef, run: Run, changes: Partial<EnvironmentRow>, type?: EventType): Promise<void> {
    return this.locks.exclusive(agentKey(ref), async () => {
      const row = this.rows.get(agentKey(ref));
      if (row?.buildId === run.buildId && !run.over.signal.aborted) await this.save({ ...row, ...changes }, type);
    });
  }

  private async save(row: EnvironmentRow, type?: EventType): Promise<void> {
    // An event has no command's output, so it has the error's first line and not the log below it.
    const environment = this.view({ ...row, error: row.error?.split('\n')[0] });
    const data = { environment, sequence: row.state === BuildState.BUILDING ? 1 : 2 };
    if (type) await announce(this.context, type, { id: row.buildId, tenant: row.tenant }, data, { environment: row });
    else await this.context.store.commit({ environment: row, events: [] });
    this.rows.set(agentKey(row), row);
    this.changed.notify();
  }

  private async remove(ref: AgentRef): Promise<void> {
    const { registry, workers } = this.parts;
    const { buildId = '', servingId = '' } = this.rows.get(agentKey(ref)) ?? {};
    await this.context.store.commit({ deleted: ['environments', agentKey(ref)], events: [] });
    this.rows.delete(agentKey(ref));
    this.runs.get(agentKey(ref))?.over.abort();
    this.changed.notify();
    // Upkeep would do this too, but the caller may be about to stop the daemons.
    const copies = [...registry.ofBuild(buildId), ...registry.ofBuild(servingId)].filter(({ borrowed }) => !borrowed);
    await inBatches([...new Set(copies)], (copy) => workers.run(copy, (worker) => worker.discard(Cause.REQUESTED)));
  }
}
