import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import {
  type Actor,
  type AnswerQuestionRequest,
  type BeginTurnRequest,
  Cause,
  ComputerState,
  type PauseTurnRequest,
  type ResumeTurnRequest,
  TurnState,
} from '../../shared/api.js';
import { CasuloError, hasReason, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { Beginning } from '../../shared/node-protocol.js';
import { sha256 } from '../../shared/tokens.js';
import type { Agents } from '../agents/agents.js';
import { withConversations } from '../agents/credentials.js';
import { checkpointsOf, sizeOf } from '../agents/edit.js';
import type { Change } from '../computers/change.js';
import type { Computer } from '../computers/computer.js';
import type { Drain } from '../computers/drain.js';
import type { Claimed } from '../computers/maker.js';
import { answer } from '../computers/questions.js';
import { type Directory, discardedError } from '../computers/registry.js';
import { stopProcesses } from '../computers/sandbox.js';
import type { Worker } from '../computers/worker.js';
import type { Home, Own, Workers } from '../computers/workers.js';
import type { Context } from '../context.js';
import type { Environments } from '../environments/environments.js';
import { Locks } from '../locks.js';
import { type AgentRow, keyIn, type TurnRow } from '../store/rows.js';
import type { Tenants } from '../tenants/tenants.js';
import { arrival } from './arrival.js';
import { labelsAfter } from './labels.js';
import type { OpenTurn } from '../computers/open-turn.js';
import { hasHad, isRepeatedResume, resumeWasDelivered, withCall } from './repeats.js';

interface Begin extends BeginTurnRequest {
  tenant: string;
  caller: Actor;
  /** The turn is a sandbox's: on a new computer that has `own`, or on this `computer` and no other. `stopBoot` reboots it. */
  sandbox?: { timeoutMs: number; own?: Own; computer?: Computer; stopBoot?: number };
}

/** Begins, pauses, resumes and ends turns. */
export class Turns {
  /** Two conversations may race for one id. */
  private readonly idLocks = new Locks();

  constructor(
    private readonly context: Context,
    private readonly tenants: Tenants,
    private readonly agents: Agents,
    private readonly registry: Directory,
    private readonly workers: Workers,
    private readonly drain: Drain,
    private readonly environments: Environments,
  ) {}

  /** Throws unless the turn is open. */
  async open(tenant: string, id: string): Promise<{ computer: Computer; turn: OpenTurn }> {
    const open = this.registry.openTurn(tenant, id);
    if (!open) throw turnEnded(await this.registry.turn(tenant, id));
    return open;
  }

  /** For a command or a write that names a turn: it must be busy, and this is a signal. */
  async signalWork(tenant: string, id: string, computerId: string): Promise<OpenTurn> {
    const { computer, turn } = await this.open(tenant, id);
    if (computer.row.id !== computerId) {
      throw new CasuloError(
        'INVALID_ARGUMENT',
        `The turn ${quoted(id)} runs on the computer ${computer.row.id}, not this one.`,
      );
    }
    if (!turn.busy)
      throw new CasuloError('TURN_WAITING', `The turn ${quoted(id)} waits for a person. Resume it first.`);
    turn.signal(this.context.clock.monotonic());
    return turn;
  }

  begin(request: Begin, signal: AbortSignal): Promise<TurnRow> {
    const { tenant, agentId, conversationId, turnId } = request;
    const ref = { tenant, agentId };
    this.tenants.get(tenant).requireNotErasing(request);
    const id = turnId || `t${randomBytes(10).toString('hex')}`;
    return this.idLocks.exclusive(keyIn(tenant, id), async () => {
      const earlier =
        turnId && (this.registry.openTurn(tenant, id)?.turn.row ?? (await this.context.store.turn(tenant, id)));
      if (earlier) {
        if (earlier.agentId === agentId && earlier.conversationId === conversationId) return earlier;
        throw new CasuloError('TURN_ID_TAKEN', `Another conversation has a turn ${quoted(id)}. Choose another id.`);
      }
      const isShared = this.agents.find(ref)?.sharedEnvironment;
      const present = await this.registry.recallAt(ref, isShared ? '' : conversationId);
      const shared = isShared ? present : undefined;
      // A turn that will be refused anyway does not wait for a drain.
      if (shared && !request.clean && !turnOf(shared, conversationId)?.busy) await this.drain.admit(shared, signal);
      if (request.clean || !present) await this.environments.awaitServing(ref, signal);
      return this.agents.using(ref, (agent) => {
        const owner = agent.agent.sharedEnvironment ? '' : conversationId;
        return this.workers.runAt(agent, owner, (home) => this.beginAt(home, agent, { ...request, turnId: id }));
      });
    });
  }

  pause(tenant: string, { turnId, reason, pauseId }: PauseTurnRequest): Promise<TurnRow> {
    return this.whileOpen(tenant, turnId, async (worker, turn) => {
      const { row } = turn;
      const waits = row.state === TurnState.WAITING && row.waitReason === reason;
      if (hasHad(row, 'pause', pauseId) || (waits && !pauseId)) return row;
      if (!waits) await worker.measure();
      if (turn.row.state === TurnState.ENDED) throw turnEnded(turn.row);
      const noted = withCall(turn.row, 'pause', pauseId);
      const paused = await worker.change((change) =>
        waits ? change.updateTurn(noted, {}) : change.pauseTurn(noted, reason),
      );
      await worker.sendPermitsSoon();
      return paused;
    });
  }

  /** The answer is stored first, so a held connection gets it whatever happens to this coordinator. */
  answer(tenant: string, { turnId, host, answer: given }: AnswerQuestionRequest): Promise<TurnRow> {
    return this.whileOpen(tenant, turnId, async (worker, turn) => {
      const answered = await worker.change((change) => answer(change, turn.row, host, given));
      await worker.sendPermitsSoon(true);
      return answered;
    });
  }

  async resume(
    tenant: string,
    { turnId, expectedVersion, payload, resumeId }: ResumeTurnRequest,
    signal: AbortSignal,
  ): Promise<TurnRow> {
    const current = await this.registry.turn(tenant, turnId);
    if (isRepeatedResume(current, resumeId)) return current;
    const home = this.registry.find(current.computerId);
    if (home && current.state === TurnState.WAITING) await this.drain.admit(home, signal);
    return this.whileOpen(tenant, turnId, async (worker, turn) => {
      if (isRepeatedResume(turn.row, resumeId)) return turn.row;
      checkResumable(turn.row, expectedVersion);
      const { version, pauseId: awaitedPauseId } = turn.row;
      const unclaim = await worker.claim();
      try {
        const openTurn = await worker.start();
        // The report in the node's answer may have changed the turn.
        checkResumable(turn.row, awaitedPauseId ? version : expectedVersion);
        const { pauseId } = turn.row;
        // The payload is never stored, so it is delivered first: after a crash the caller repeats a resume that it saw fail.
        if (pauseId) {
          const delivered = (resumeWasDelivered(turn.row) && turn.row.answered?.resumeId) || '';
          await worker.change((change) =>
            change.updateTurn(withCall(turn.row, 'resume', delivered), { answered: { resumeId, pauseId } }),
          );
          await worker.answerPause(pauseId, payload);
        }
        const found = arrival(worker.computer.row, { lastTurn: turn.row, bootBefore: turn.row.boot });
        const resumed = {
          ...withCall(turn.row, 'resume', resumeId),
          ...(openTurn > (turn.row.number ?? Infinity) && { lastNumber: openTurn }),
        };
        const busy = await worker.change((change) => change.resumeTurn(resumed, { ...found, resumeId }));
        await worker.sendPermitsSoon();
        return busy;
      } finally {
        unclaim();
      }
    });
  }

  async end(tenant: string, id: string, cause: Cause): Promise<TurnRow> {
    const open = this.registry.openTurn(tenant, id);
    if (!open) return this.registry.turn(tenant, id);
    const { computer, turn } = open;
    return this.workers.run(computer, async (worker) => {
      if (computer.turns.has(id)) await worker.measure();
      if (turn.row.state === TurnState.ENDED) return turn.row;
      await worker.change((change) => change.endTurn(turn.row, { cause }));
      await worker.sendPermitsSoon();
      if (worker.nodeAnswers) await worker.orLater(worker.releaseTurns({ id, cause }));
      return turn.row;
    });
  }

  private async whileOpen<T>(
    tenant: string,
    id: string,
    job: (worker: Worker, turn: OpenTurn) => Promise<T>,
  ): Promise<T> {
    const { computer, turn } = await this.open(tenant, id);
    return this.workers.run(computer, (worker) => {
      if (turn.row.state === TurnState.ENDED) throw turnEnded(turn.row);
      return job(worker, turn);
    });
  }

  private async beginAt({ existing, create }: Home, agent: AgentRow, request: Begin): Promise<TurnRow> {
    const { store } = this.context;
    const { conversationId, turnId, clean, sandbox } = request;
    const bootBefore = existing?.computer.row.boot ?? 0;
    const own = existing && turnOf(existing.computer, conversationId);
    const othersOpen = (existing?.computer.turns.size ?? 0) - Number(own !== undefined);
    checkBeginnable(own, othersOpen, clean);

    const earlier = clean ? undefined : existing?.computer.row.credentials;
    const credentials = withConversations(earlier, request.credentials, agent.agent);
    const labels = labelsAfter(
      clean ? undefined : existing?.computer.row.labels,
      request,
      agent.agent.sharedEnvironment,
    );
    const tenant = this.tenants.get(request.tenant);
    if (clean) tenant.requireBusyTurn();
    else tenant.requireStorage(0);

    // Nothing is discarded if no new computer can be made.
    if (clean) this.environments.serving(agent);
    if (existing && (clean || existing.computer.row.state === ComputerState.STARTING)) {
      await existing.measure();
      if (own) await existing.change((change) => supersede(change, own));
      await existing.discard(Cause.REQUESTED);
    }
    if (existing?.computer.away) await existing.bringBack({ toRun: true, acceptLoss: request.acceptLoss });
    if (existing && sandbox?.computer) await stopProcesses(existing, sandbox.stopBoot);
    // Before the start, which then has the computer trust their hosts ahead of the turn's first checkpoint.
    if (existing?.computer.discarded === false && !isDeepStrictEqual(credentials, earlier ?? {}))
      await existing.change((change) => change.update({ credentials }));
    const takesChanges = othersOpen === 0;
    const checkpointGroup = request.checkpointGroup && sha256(request.checkpointGroup).slice(0, 16);
    const beginning = { keep: checkpointsOf(agent.agent), checkpointGroup, lastTurn: 0 };
    const woken = existing && (await this.wake(existing, takesChanges ? agent : undefined, beginning));
    if (sandbox?.computer && woken?.worker.computer.row.id !== sandbox.computer.row.id) {
      woken?.unclaim();
      throw discardedError(sandbox.computer.row);
    }
    const fresh = { ...sandbox?.own, credentials, labels: labels.computer };
    const { worker, unclaim, turnNumber } = woken ?? (await create(beginning, this.environments.serving(agent), fresh));
    const { computer } = worker;
    try {
      const lastTurn = await store.lastVisit(request, conversationId);
      const began = arrival(computer.row, { lastTurn, bootBefore });
      const turn = await worker.change((change) => {
        if (own) supersede(change, own);
        const { revision: agentRevision, sizeRevision } = agent;
        if (takesChanges) change.update({ agentRevision, sizeRevision, locale: agent.agent.locale });
        if (!isDeepStrictEqual(labels.computer, change.computer.labels)) change.relabel(labels.computer);
        if (sandbox) change.openSandbox(request.caller, sandbox.timeoutMs);
        if (sandbox) change.updateSandbox({ turnId, interruption: undefined, stopBoot: undefined });
        return change.beginTurn({
          labels: labels.turn,
          caller: request.caller,
          id: turnId,
          position: store.nextPosition(),
          conversationId,
          began,
          number: turnNumber || undefined,
        });
      });
      // The new turn must not meet the commands of an old one.
      await worker.orLater(worker.releaseTurns());
      await worker.sendPermitsSoon();
      computer.turns.get(turnId)?.signal(this.context.clock.monotonic());
      return turn;
    } finally {
      unclaim();
    }
  }

  /** Readies the computer for a turn, at the agent's size if that has changed. Undefined if it turns out to be gone. */
  private async wake(worker: Worker, agent: AgentRow | undefined, beginning: Beginning): Promise<Claimed | undefined> {
    const { computer } = worker;
    // Between two turns may be a drain's only chance. If the move fails, the turn runs where the computer is.
    if (this.drain.isDue(computer) && !computer.held && !computer.discarded && worker.nodeAnswers)
      await this.drain.evacuate(worker, true);
    if (computer.discarded) return undefined;
    const newSize = agent && agent.sizeRevision !== computer.row.sizeRevision ? sizeOf(agent.agent) : undefined;
    const unclaim = await worker.claim(newSize, agent?.agent);
    try {
      if (newSize) await worker.resize(newSize);
      const turnNumber = await worker.start(agent?.agent, {
        beginning: { ...beginning, lastTurn: computer.row.lastTurn ?? 0 },
      });
      return { worker, unclaim, turnNumber };
    } catch (error) {
      unclaim();
      if (hasReason(error, 'COMPUTER_DISCARDED') && computer.discarded) return undefined;
      throw error;
    }
  }
}

function turnOf({ turns }: Computer, conversationId: string): OpenTurn | undefined {
  return [...turns.values()].find((turn) => turn.row.conversationId === conversationId);
}

/** A report from its node may have ended it meanwhile. */
function supersede(change: Change, { row }: OpenTurn): void {
  const waiting = change.openTurn(row.id);
  if (waiting) change.endTurn(waiting, { cause: Cause.SUPERSEDED });
}

function checkBeginnable(own: OpenTurn | undefined, othersOpen: number, clean: boolean): void {
  if (own?.busy) {
    const message = `The conversation's turn ${quoted(own.row.id)} is still busy. Wait for it to end, or end it.`;
    throw new CasuloError('TURN_IN_PROGRESS', message);
  }
  if (clean && othersOpen > 0) {
    const message = 'Another conversation has a turn open on the shared computer, so it cannot be discarded now.';
    throw new CasuloError('TURN_IN_PROGRESS', message);
  }
  if (othersOpen >= LIMITS.openTurnsPerComputer) {
    throw new CasuloError(
      'LIMIT_EXCEEDED',
      `The shared computer already has ${othersOpen} open turns. End some first.`,
    );
  }
}

function checkResumable(row: TurnRow, expectedVersion: number): void {
  if (row.state === TurnState.ENDED) throw turnEnded(row);
  if (expectedVersion !== 0 && row.version !== expectedVersion) {
    const message = `The turn is at version ${row.version}, not ${expectedVersion}: that pause is over. Read the turn again.`;
    throw new CasuloError('TURN_VERSION_MISMATCH', message);
  }
  if (row.state === TurnState.BUSY)
    throw new CasuloError('TURN_NOT_WAITING', 'The turn is busy, so there is nothing to resume.');
}

function turnEnded({ id, explanation }: TurnRow): CasuloError {
  return new CasuloError('TURN_ENDED', `The turn ${quoted(id)} has ended; begin a new one. ${explanation?.message}`);
}
