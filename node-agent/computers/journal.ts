import type { Cause, Explanation } from '../../shared/api.js';
import { Fact, FactKind } from '../../shared/node-protocol.js';
import type { Host } from '../host.js';
import type { Journal, NewFact, Notes } from '../journal.js';
import { type ComputerRecord, toStored } from './record.js';
import { settled } from './state.js';

/** Past this many unacknowledged facts, those that a computer can cause at will are dropped. */
const MAX_FACTS = 256;
const DROPPABLE = new Set([
  FactKind.MEMORY_WARNING,
  FactKind.MEMORY_EXHAUSTED,
  FactKind.DISK_EXHAUSTED,
  FactKind.PAUSE_ASKED,
  FactKind.ASKED,
  FactKind.TRAFFIC,
]);
/** These are large, and a report must fit in a message. Their counts wait, and are not lost. */
const MAX_TRAFFIC_FACTS = 8;

export const because = (cause: Cause): Explanation => ({ cause, message: '', memoryKill: undefined });

/** Saves a computer's record and its facts. Its worker has this class, and all others the narrower `Journal`. */
export class JournalWriter implements Journal {
  deleted = false;

  constructor(
    private readonly host: Host,
    readonly record: Readonly<ComputerRecord>,
  ) {}

  get runningMs(): number {
    const { runningMs, runningSince } = this.record;
    return runningMs + (runningSince === undefined ? 0 : Math.max(0, this.host.clock.monotonic() - runningSince));
  }

  get totals(): { runningSeconds: number; cpuSeconds: number } {
    const { earlierCpuSeconds, bootCpuSeconds } = this.record;
    return { runningSeconds: this.runningMs / 1000, cpuSeconds: earlierCpuSeconds + bootCpuSeconds };
  }

  atomically(step: () => void): void {
    this.host.store.atomically(step);
  }

  /** For what changes too often to save each time. */
  writeLater(changes: Partial<ComputerRecord>): void {
    Object.assign(this.record, changes);
  }

  write(changes: Partial<ComputerRecord> = {}): void {
    const running = settled(changes.state ?? this.record.state).is === 'running';
    const runningSince = running ? this.host.clock.monotonic() : undefined;
    this.writeLater({ runningMs: this.runningMs, ...changes, runningSince });
    if (!this.deleted) this.host.store.saveComputer(toStored(this.record));
  }

  note(notes: Partial<Notes>): void {
    this.write(notes);
  }

  noteCpu(seconds: number): void {
    if (seconds > this.record.bootCpuSeconds) this.writeLater({ bootCpuSeconds: seconds });
  }

  /** Records a fact together with the changes that it tells of. */
  tell(fact: NewFact, changes: Partial<ComputerRecord> = {}): boolean {
    const { record } = this;
    if (record.facts.length >= MAX_FACTS && DROPPABLE.has(fact.kind)) return false;
    if (fact.traffic && record.facts.filter((each) => 'traffic' in each).length >= MAX_TRAFFIC_FACTS) return false;
    const { size, boot } = { ...record, ...changes };
    const sequence = record.sequence + 1;
    const moment = { time: new Date(this.host.clock.now()), ...this.totals };
    const whole = Fact.fromPartial({ ...fact, ...moment, sequence, size: size.name, boot });
    this.write({ ...changes, sequence, facts: [...record.facts, Fact.toJSON(whole) as { sequence: number }] });
    this.host.unsent.report(record.id);
    return true;
  }

  acknowledge(sequence: number): void {
    const facts = this.record.facts.filter((fact) => fact.sequence > sequence);
    if (facts.length < this.record.facts.length) this.write({ facts });
    if (sequence <= this.record.sequence) return;
    // A power cut set this record back, so the coordinator has ignored its reports as old ones.
    this.write({ sequence });
    this.host.unsent.report(this.record.id);
  }

  delete(): void {
    this.deleted = true;
    this.host.store.deleteComputer(this.record.id);
    this.host.unsent.computerIds.delete(this.record.id);
  }
}
