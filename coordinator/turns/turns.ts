import { randomBytes } from 'node:crypto';
import {
  type BeginTurnRequest,
  Cause,
  ComputerState,
  type PauseTurnRequest,
  type ResumeTurnRequest,
  TurnState,
} from '../../shared/api.js';
import { CasuloError, hasReason, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { Agents } from '../agents/agents.js';
import { sizeOf } from '../agents/edit.js';
import { type Computer, homeOf } from '../computers/computer.js';
import type { Drain } from '../computers/drain.js';
import type { Lifecycle } from '../computers/lifecycle.js';
import type { Registry } from '../computers/registry.js';
import type { Context } from '../context.js';
import { Locks } from '../locks.js';
import type { Nodes } from '../nodes/nodes.js';
import type { Placer } from '../placement/placer.js';
import type { AgentRow, TurnRow } from '../store/rows.js';
import { arrival } from './arrival.js';
import type { OpenTurn } from './open-turn.js';
import { hasHad, isRepeatedResume, resumeWasDelivered, withCall } from './repeats.js';

interface Claimed {
  computer: Computer;
  unclaim: () => void;
}

/** Begins, pauses, resumes and ends turns. */
export class Turns {
  /** Two conversations may race for one id. */
  private readonly idLocks = new Locks();

  constructor(
    private readonly context: Context,
    private readonly agents: Agents,
    private readonly nodes: Nodes,
    private readonly registry: Registry,
    private readonly lifecycle: Lifecycle,
    private readonly placer: Placer,
    private readonly drain: Drain,
  ) {}

  async get(id: string): Promise<TurnRow> {
    const row = this.registry.openTurn(id)?.turn.row ?? (await this.context.store.turn(id));
    if (!row) throw new CasuloError('TURN_NOT_FOUND', `There is no turn ${quoted(id)}.`);
    return row;
  }

  /** Throws unless the turn is open. */
  async open(id: string): Promise<{ computer: Computer; turn: OpenTurn }> {
    const open = this.registry.openTurn(id);
    if (!open) throw turnEnded(await this.get(id));
    return open;
  }

  /** For a command or a write that names a turn: it must be busy, and this is a signal. */
  async signalWork(id: string, computerId: string): Promise<OpenTurn> {
    const { computer, turn } = await this.open(id);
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

  begin(request: BeginTurnRequest, signal: AbortSignal): Promise<TurnRow> {
    const { agentId, conversationId, turnId } = request;
    const id = turnId || `t${randomBytes(10).toString('hex')}`;
    return this.idLocks.exclusive(id, async () => {
      const earlier = turnId && (this.registry.openTurn(id)?.turn.row ?? (await this.context.store.turn(id)));
      if (earlier) {
        if (earlier.agentId === agentId && earlier.conversationId === conversationId) return earlier;
        throw new CasuloError('TURN_ID_TAKEN', `Another conversation has a turn ${quoted(id)}. Choose another id.`);
      }
      const shared = this.registry.atHome(homeOf({ agentId, conversationId: '' }));
      // One that is going to be refused need not wait for that.
      if (shared && !request.clean && !turnOf(shared, conversationId)?.busy) await this.drain.admit(shared, signal);
      return this.agents.using(agentId, (agent) => {
        const owner = agent.agent.sharedEnvironment ? '' : conversationId;
        const home = homeOf({ agentId, conversationId: owner });
        return this.registry.lockHome(home, () => this.beginAt(home, owner, agent, { ...request, turnId: id }));
      });
    });
  }

  pause({ turnId, reason, pauseId }: PauseTurnRequest): Promise<TurnRow> {
    return this.whileOpen(turnId, async (computer, { row }) => {
      const waits = row.state === TurnState.WAITING && row.waitReason === reason;
      if (hasHad(row, 'pause', pauseId) || (waits && !pauseId)) return row;
      const noted = withCall(row, 'pause', pauseId);
      return this.registry.change(computer, (change) =>
        waits ? change.updateTurn(noted, {}) : change.pauseTurn(noted, reason),
      );
    });
  }

  async resume(
    { turnId, expectedVersion, payload, resumeId }: ResumeTurnRequest,
    signal: AbortSignal,
  ): Promise<TurnRow> {
    const current = await this.get(turnId);
    if (isRepeatedResume(current, resumeId)) return current;
    const home = this.registry.find(current.computerId);
    if (home && current.state === TurnState.WAITING) await this.drain.admit(home, signal);
    return this.whileOpen(turnId, async (computer, turn) => {
      if (isRepeatedResume(turn.row, resumeId)) return turn.row;
      checkResumable(turn.row, expectedVersion);
      const { version, pauseId: awaitedPauseId } = turn.row;
      const unclaim = await this.claim(computer);
      try {
        await this.lifecycle.start(computer);
        // The node's answer may have brought news.
        checkResumable(turn.row, awaitedPauseId ? version : expectedVersion);
        const { pauseId } = turn.row;
        // The payload is never stored, so it is delivered first: after a crash the caller repeats a resume that it saw fail.
        const { node } = await this.nodes.reach(computer.node);
        if (pauseId) {
          const delivered = (resumeWasDelivered(turn.row) && turn.row.answered?.resumeId) || '';
          await this.registry.change(computer, (change) =>
            change.updateTurn(withCall(turn.row, 'resume', delivered), { answered: { resumeId, pauseId } }),
          );
          await node.answerPause({ computerId: computer.row.id, pauseId, payload });
        }
        const found = arrival(computer.row, { lastTurn: turn.row, bootBefore: turn.row.boot });
        return await this.registry.change(computer, (change) =>
          change.resumeTurn(withCall(turn.row, 'resume', resumeId), { ...found, resumeId }),
        );
      } finally {
        unclaim();
      }
    });
  }

  async end(id: string, cause: Cause): Promise<TurnRow> {
    const open = this.registry.openTurn(id);
    if (!open) return this.get(id);
    const { computer, turn } = open;
    return this.registry.locked(computer, async () => {
      if (turn.row.state === TurnState.ENDED) return turn.row;
      await this.registry.change(computer, (change) => change.endTurn(turn.row, { cause }));
      if (this.nodes.answering(computer.node))
        await this.lifecycle.orLater(computer, this.lifecycle.releaseTurns(computer, { id, cause }));
      return turn.row;
    });
  }

  private async whileOpen<T>(id: string, step: (computer: Computer, turn: OpenTurn) => Promise<T>): Promise<T> {
    const { computer, turn } = await this.open(id);
    return this.registry.locked(computer, () => {
      if (turn.row.state === TurnState.ENDED) throw turnEnded(turn.row);
      return step(computer, turn);
    });
  }

  private async beginAt(home: string, owner: string, agent: AgentRow, request: BeginTurnRequest): Promise<TurnRow> {
    const { store } = this.context;
    const { agentId, conversationId, turnId, clean } = request;
    const existing = this.registry.atHome(home);
    const bootBefore = existing?.row.boot ?? 0;
    const own = existing && turnOf(existing, conversationId);
    const othersOpen = (existing?.turns.size ?? 0) - Number(own !== undefined);
    checkBeginnable(own, othersOpen, clean);

    if (existing && (clean || existing.row.state === ComputerState.STARTING)) {
      if (own) await this.registry.change(existing, (change) => change.endTurn(own.row, { cause: Cause.SUPERSEDED }));
      await this.lifecycle.discard(existing, Cause.REQUESTED);
    }
    const takesChanges = othersOpen === 0;
    const { computer, unclaim } =
      (existing && (await this.wake(existing, takesChanges ? agent : undefined))) ??
      (await this.lifecycle.create(agent, owner));
    try {
      const lastTurn = await store.lastVisit(agentId, conversationId);
      const began = arrival(computer.row, { lastTurn, bootBefore });
      const turn = await this.registry.change(computer, (change) => {
        const waiting = own && change.openTurn(own.row.id);
        if (waiting) change.endTurn(waiting, { cause: Cause.SUPERSEDED });
        const { revision: agentRevision, sizeRevision } = agent;
        if (takesChanges) change.update({ agentRevision, sizeRevision, locale: agent.agent.locale });
        return change.beginTurn({ id: turnId, position: store.nextPosition(), conversationId, began });
      });
      // The new turn must not meet the commands of an old one.
      await this.lifecycle.orLater(computer, this.lifecycle.releaseTurns(computer));
      computer.turns.get(turnId)?.signal(this.context.clock.monotonic());
      return turn;
    } finally {
      unclaim();
    }
  }

  /** Readies the computer for a turn, at the agent's size if that has changed. Undefined if it turns out to be gone. */
  private async wake(computer: Computer, agent: AgentRow | undefined): Promise<Claimed | undefined> {
    await this.leaveIfDraining(computer);
    if (computer.discarded) return undefined;
    const unclaim = await this.claim(computer);
    try {
      if (agent && agent.sizeRevision !== computer.row.sizeRevision) {
        await this.lifecycle.resize(computer, sizeOf(agent.agent));
      }
      await this.lifecycle.start(computer, agent?.agent);
      return { computer, unclaim };
    } catch (error) {
      unclaim();
      if (hasReason(error, 'COMPUTER_DISCARDED') && computer.discarded) return undefined;
      throw error;
    }
  }

  /** Between two turns may be a drain's only chance. If the move fails, the turn runs where the computer is. */
  private async leaveIfDraining(computer: Computer): Promise<void> {
    if (!this.drain.isDue(computer) || computer.held || computer.discarded || !this.nodes.answering(computer.node))
      return;
    await this.lifecycle.orLater(computer, this.drain.evacuate(computer, true));
  }

  /** Takes a place among the node's busy computers, unless the computer has one already. */
  private async claim(computer: Computer): Promise<() => void> {
    await this.nodes.reach(computer.node);
    try {
      if (!computer.busy) this.placer.requireRenewalRoom(computer.node);
    } catch (error) {
      if (computer.row.state !== ComputerState.STOPPED) throw error;
      await this.lifecycle.moveForRoom(computer, error);
      this.placer.requireRenewalRoom(computer.node);
    }
    return computer.hold('claims');
  }
}

function turnOf({ turns }: Computer, conversationId: string): OpenTurn | undefined {
  return [...turns.values()].find((turn) => turn.row.conversationId === conversationId);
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
