import { Bell } from '../shared/bell.js';
import type { Signal } from '../shared/node-protocol.js';

const MAX_SIGNALS = 10_000;

/** What the coordinator should hear next. It holds names rather than messages, so an outage does not make it grow. */
export class Unsent {
  readonly computerIds = new Set<string>();
  readonly signals = new Map<string, Signal>();
  readonly changed = new Bell();

  report(computerId: string): void {
    this.computerIds.add(computerId);
    this.changed.ring();
  }

  signal(computerId: string, turnId: string): void {
    if (this.signals.size < MAX_SIGNALS) this.signals.set(`${computerId} ${turnId}`, { computerId, turnId });
    this.changed.ring();
  }
}
