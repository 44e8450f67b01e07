import { Condition } from '../shared/condition.js';
import { LIMITS } from '../shared/limits.js';
import type { Signal } from '../shared/node-protocol.js';

/** With the longest ids, a message stays under the size limit. */
const SIGNALS_PER_MESSAGE = 1000;

/** What the coordinator should hear next. It holds names rather than messages, so an outage does not make it grow. */
export class Unsent {
  readonly computerIds = new Set<string>();
  readonly sampleIds = new Set<string>();
  /** Every message carries the capacity, so this flag only causes a message to be sent. */
  capacity = false;
  readonly changed = new Condition();
  /** Kept by computer, so that one that makes up turn ids cannot crowd out another's signals. */
  private readonly signals = new Map<string, Set<string>>();

  get any(): boolean {
    return this.capacity || this.computerIds.size + this.sampleIds.size + this.signals.size > 0;
  }

  report(computerId: string): void {
    this.computerIds.add(computerId);
    this.changed.notify();
  }

  sample(computerId: string): void {
    this.sampleIds.add(computerId);
    this.changed.notify();
  }

  noteCapacity(): void {
    this.capacity = true;
    this.changed.notify();
  }

  signal(computerId: string, turnId: string): void {
    const turnIds = this.signals.get(computerId) ?? new Set();
    if (turnIds.size < LIMITS.openTurnsPerComputer) this.signals.set(computerId, turnIds.add(turnId));
    this.changed.notify();
  }

  takeSignals(): Signal[] {
    const taken: Signal[] = [];
    for (const [computerId, turnIds] of this.signals) {
      if (taken.length > 0 && taken.length + turnIds.size > SIGNALS_PER_MESSAGE) break;
      this.signals.delete(computerId);
      for (const turnId of turnIds) taken.push({ computerId, turnId });
    }
    return taken;
  }
}
