// When a computer leaves a draining node. It goes once it is free, which a shared one whose turns overlap never is by
// itself. So once the turns that the drain found on it have ended, new ones are held back until it is free and has moved.
import { Admission } from '../../shared/api.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { Context } from '../context.js';
import type { Node } from '../nodes/node.js';
import { place, placeStopped } from '../placement/place.js';
import type { Placer } from '../placement/placer.js';
import type { OpenTurn } from './open-turn.js';
import type { Computer } from './computer.js';
import type { Worker } from './worker.js';

const MOVES_PER_NODE = 2;

/** Of a shared computer that a drain found busy. */
interface Wait {
  node: Node;
  /** The turns that must end before any is held back, so that one endless turn does not stop all the others. */
  awaited: OpenTurn[];
  /** A busy turn may itself wait for a new one, so a hold ends after this long. The next is twice as long. */
  holdMs: number;
}

export class Drain {
  private readonly waits = new Map<Computer, Wait>();
  /** Until when each computer's new turns are held back, on the monotonic clock. */
  private readonly holds = new Map<Computer, number>();
  private readonly holdEnded = new Condition();

  constructor(
    private readonly context: Context,
    private readonly placer: Placer,
  ) {}

  /** Its node is draining, and can start its move. */
  isDue(computer: Computer): boolean {
    const { node, moveRetry } = computer;
    if (node.admission !== Admission.DRAINING || this.context.clock.monotonic() < moveRetry.at || computer.move)
      return false;
    // A computer whose turns are held back is about to move, so it counts as a move.
    let moves = node.load.total.departures;
    for (const other of this.holds.keys()) if (other !== computer && other.node === node && !other.move) moves++;
    return moves < MOVES_PER_NODE;
  }

  /** An operator has asked again, so moves that failed need not wait for their next try. */
  retryNow(computers: Iterable<Computer>): void {
    for (const { moveRetry } of computers) moveRetry.hurry();
  }

  /** Begins its move, if it has somewhere to go. `toRun`: a turn is about to begin on it. */
  async evacuate(worker: Worker, toRun = this.holds.has(worker.computer)): Promise<void> {
    const target = this.targetFor(worker.computer, toRun);
    if (target) await worker.beginMove(target, toRun ? worker.computer.row.size : undefined);
  }

  /** Resolves once a turn may become busy on it. */
  async admit(computer: Computer, signal: AbortSignal): Promise<void> {
    if (await this.holdEnded.until(() => !this.holds.has(computer), signal)) return;
    throw new CasuloError('CANCELLED', 'The call was cancelled while its computer was waiting to move.');
  }

  /** At each tick, for each computer of a draining node. */
  watch(computer: Computer): void {
    if (computer.row.conversationId || !computer.busy || this.holds.has(computer)) return;
    const { clock, timers } = this.context;
    const wait = this.waits.get(computer);
    if (!wait) return this.waitForTurns(computer, timers.signalTimeoutMs);
    wait.awaited = wait.awaited.filter((turn) => turn.busy);
    // An open shell or transfer would keep it here all the same.
    if (wait.awaited.length > 0 || computer.hasOpenCall || !this.isDue(computer)) return;
    if (this.targetFor(computer, true)) this.holds.set(computer, clock.monotonic() + wait.holdMs);
  }

  /** Ends the holds that have done their work, or cannot. */
  tick(): void {
    const now = this.context.clock.monotonic();
    for (const [computer, { node, holdMs }] of this.waits) {
      const draining = node.admission === Admission.DRAINING && !node.row.lost;
      const over = !draining || computer.node !== node || computer.discarded;
      if (over) this.waits.delete(computer);
      const heldUntil = this.holds.get(computer);
      const failed = now < computer.moveRetry.at;
      if (heldUntil === undefined || !(over || failed || now >= heldUntil)) continue;
      this.holds.delete(computer);
      this.holdEnded.notify();
      if (over || failed || computer.move) continue;
      node.problem = `The shared computer ${computer.row.id} was still in use after its new turns had waited ${holdMs / 1000} s. The drain will try again.`;
      this.waitForTurns(computer, 2 * holdMs);
    }
  }

  private waitForTurns(computer: Computer, holdMs: number): void {
    const awaited = [...computer.turns.values()].filter((turn) => turn.busy);
    this.waits.set(computer, { node: computer.node, awaited, holdMs: Math.min(holdMs, LIMITS.drainHoldMs) });
  }

  /** Undefined if no node has room. The computer then keeps working where it is. */
  private targetFor(computer: Computer, toRun: boolean): Node | undefined {
    const { node, moveRetry, row } = computer;
    try {
      return this.placer.chooseTarget(node, moveRetry.failedTargets, row.size, toRun ? place : placeStopped);
    } catch (error) {
      if (!hasReason(error, 'NO_CAPACITY')) throw error;
      node.problem = error.message;
      moveRetry.postpone(this.context.clock.monotonic());
      return undefined;
    }
  }
}
