import { type Cause, ComputerState, type Size, type Usage } from '../../shared/api.js';
import { DISK_BYTES } from '../../shared/limits.js';
import { Fact, FactKind, type Terms } from '../../shared/node-protocol.js';
import type { Host } from '../host.js';

/** Past this many unacknowledged facts, those that a computer can cause at will are dropped. */
const MAX_FACTS = 256;
const DROPPABLE = new Set([
  FactKind.MEMORY_WARNING,
  FactKind.MEMORY_EXHAUSTED,
  FactKind.DISK_EXHAUSTED,
  FactKind.PAUSE_ASKED,
]);

export interface ComputerRecord {
  id: string;
  /** STARTING only until its first boot, or until the files that a move brings are checked. DISCARDED: its files are gone. */
  state: ComputerState;
  size: Size;
  /** The size to return to at its next stop, once it has grown by itself. */
  baseSize?: Size;
  /** The size whose memory is the kernel's limit, while that is above its own. */
  ceiling?: Size;
  /** The CPUs and bytes that the engine was last seen to take. */
  limits?: string;
  /** Hibernated, and the coordinator has said since that no work is under way on it. */
  idle?: boolean;
  /** What it holds of the host's memory, once the rest has been pushed out. */
  heldBytes?: number;
  terms: Terms;
  /** The network whose rules are in force in this boot, between commas. */
  fenced?: string;
  /** What its disk stands on. Unset until it has a disk. */
  image?: string;
  /** The allowance that it last started with. */
  diskBytes?: number;
  /** Its last boot ended with no sound guest. */
  crashed?: boolean;
  /** Where files went so that it could start, until the coordinator is told. */
  setAside?: string;
  boot: number;
  /** The container's first process in this boot. */
  pid: number;
  /** Written before the engine is asked, so that a restart in between still knows the reason. */
  leavingFor?: Cause;
  resizingTo?: Size;
  sequence: number;
  /** As proto3 JSON. */
  facts: { sequence: number }[];
  /** Time spent RUNNING, up to `runningSince`. */
  runningMs: number;
  /** On the monotonic clock. Set while RUNNING. */
  runningSince?: number;
  earlierCpuSeconds: number;
  bootCpuSeconds: number;
  /** The time of day, for choosing whom to evict. */
  usedAt: number;
  warnedPercent: number;
  guestKills: number;
  /** The process that is its screen, once the coordinator has been told of it. */
  screenId?: string;
  /** Of one that version 0.1 made, until it has a disk: the host's folder with its changes to its image. */
  layer?: string;
  /** Set if a move brought it. */
  copyId?: string;
  /** Its files are being copied, so only the coordinator's word starts it. */
  sealed?: boolean;
}

export function newRecord(id: string, size: Size): ComputerRecord {
  return {
    id,
    state: ComputerState.STARTING,
    size,
    // Until the coordinator starts it.
    terms: { network: ['none'], diskBytes: DISK_BYTES.usual, maxSize: '' },
    boot: 0,
    pid: 0,
    sequence: 0,
    facts: [],
    runningMs: 0,
    earlierCpuSeconds: 0,
    bootCpuSeconds: 0,
    usedAt: 0,
    warnedPercent: 0,
    guestKills: 0,
  };
}

/** One computer's record on disk, and the facts in it that the coordinator has yet to acknowledge. */
export class Journal {
  deleted = false;

  constructor(
    private readonly host: Host,
    readonly record: ComputerRecord,
  ) {}

  /** The computer's own clock, which stands still unless it runs. */
  get runningMs(): number {
    const { runningMs, runningSince } = this.record;
    return runningMs + (runningSince === undefined ? 0 : Math.max(0, this.host.clock.monotonic() - runningSince));
  }

  get cpuSeconds(): number {
    return this.record.earlierCpuSeconds + this.record.bootCpuSeconds;
  }

  get facts(): Fact[] {
    return this.record.facts.map((fact) => Fact.fromJSON(fact));
  }

  atomically(step: () => void): void {
    this.host.store.atomically(step);
  }

  update(changes: Partial<ComputerRecord> = {}): void {
    const { record } = this;
    record.runningMs = this.runningMs;
    Object.assign(record, changes);
    record.runningSince = record.state === ComputerState.RUNNING ? this.host.clock.monotonic() : undefined;
    if (!this.deleted) this.host.store.saveComputer(record);
  }

  /** Records a fact together with the changes that it tells of. */
  tell(
    fact: Partial<Omit<Fact, 'usage'>> & { kind: FactKind; usage?: Partial<Usage> },
    changes: Partial<ComputerRecord> = {},
  ): void {
    const { record } = this;
    if (record.facts.length >= MAX_FACTS && DROPPABLE.has(fact.kind)) return;
    const { size, boot } = { ...record, ...changes };
    const sequence = record.sequence + 1;
    const whole = Fact.fromPartial({ ...fact, sequence, size: size.name, boot, time: new Date(this.host.clock.now()) });
    this.update({ ...changes, sequence, facts: [...record.facts, Fact.toJSON(whole) as { sequence: number }] });
    this.host.unsent.report(record.id);
  }

  acknowledge(sequence: number, idle: boolean): void {
    if (idle && sequence === this.record.sequence && this.record.state === ComputerState.HIBERNATED)
      this.update({ idle });
    const facts = this.record.facts.filter((fact) => fact.sequence > sequence);
    if (facts.length < this.record.facts.length) this.update({ facts });
    if (sequence <= this.record.sequence) return;
    // A power cut set this record back, so the coordinator has ignored its reports as old ones.
    this.update({ sequence });
    this.host.unsent.report(this.record.id);
  }

  delete(): void {
    this.deleted = true;
    this.host.store.deleteComputer(this.record.id);
    this.host.unsent.computerIds.delete(this.record.id);
  }
}
