import { type Cause, type Exit, type MemoryKill, type Process, ProcessRole } from '../../shared/api.js';
import { Bell } from '../../shared/bell.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { MemoryCause } from '../memory/verdict.js';
import type { NodeStore } from '../store.js';

export interface ProcessRecord {
  id: string;
  slot: string;
  /** The host's id for its first process. */
  pid: number;
  command: string;
  role: ProcessRole;
  turnId: string;
  terminal?: boolean;
  /** Set for one that Casulo started. */
  service?: 'screen' | 'browser' | 'app';
  appRevision?: number;
  /** On the computer's own clock. */
  timeoutAt?: number;
  signalsSent: Record<number, Cause>;
  /** Kills for memory in its cgroup that have been reported; when the last was noticed, on the computer's clock; and what it was. */
  kills: number;
  killAt?: number;
  outlivedKillMs?: number;
  memoryKill?: MemoryKill;
  killCause?: MemoryCause;
  exit?: Exit;
  outputBytes?: number;
}

export function toProcess({ id, command, role, turnId, exit, terminal = false, service }: ProcessRecord): Process {
  return { id, command, role, turnId, exit, terminal, service: service ?? '' };
}

/** One computer's commands: all that run or left something running, and the latest that ended. */
export class ProcessTable {
  readonly changed = new Bell();
  private readonly byId = new Map<string, ProcessRecord>();
  /** Those whose cgroup still exists. */
  private readonly bySlot = new Map<string, ProcessRecord>();
  /** The rest, in the order in which they are forgotten. */
  private readonly finished = new Set<ProcessRecord>();

  constructor(
    private readonly store: NodeStore,
    private readonly computerId: string,
  ) {
    for (const record of store.processes(computerId)) {
      this.byId.set(record.id, record);
      if (record.exit) this.finished.add(record);
      else this.bySlot.set(record.slot, record);
    }
  }

  find(id: string): ProcessRecord | undefined {
    return this.byId.get(id);
  }

  get(id: string): ProcessRecord {
    const record = this.byId.get(id);
    if (record) return record;
    throw new CasuloError('PROCESS_NOT_FOUND', `The computer has no process ${quoted(id)}, or no longer remembers it.`);
  }

  inSlot(slot: string): ProcessRecord | undefined {
    return this.bySlot.get(slot);
  }

  /** Oldest first. */
  all(): ProcessRecord[] {
    return [...this.byId.values()];
  }

  withCgroups(): ProcessRecord[] {
    return [...this.bySlot.values()];
  }

  running(): ProcessRecord[] {
    return this.withCgroups().filter((record) => !record.exit);
  }

  service(name: NonNullable<ProcessRecord['service']>): ProcessRecord | undefined {
    return this.running().find((record) => record.service === name);
  }

  /** The running commands that end with their turn. */
  boundToTurns(): ProcessRecord[] {
    return this.running().filter((record) => record.turnId && record.role !== ProcessRole.BACKGROUND);
  }

  add(record: ProcessRecord): void {
    this.store.saveProcess(this.computerId, record);
    this.byId.set(record.id, record);
    this.bySlot.set(record.slot, record);
  }

  update(record: ProcessRecord, changes: Partial<ProcessRecord>): void {
    Object.assign(record, changes);
    if (this.byId.get(record.id) === record) this.store.saveProcess(this.computerId, record);
    this.changed.ring();
  }

  /** After a restart: these slots exist, so commands that ended in them left something running. */
  cgroupsFound(slots: string[]): void {
    for (const record of this.finished) {
      if (!slots.includes(record.slot)) continue;
      this.finished.delete(record);
      this.bySlot.set(record.slot, record);
    }
  }

  cgroupRemoved(record: ProcessRecord): void {
    this.bySlot.delete(record.slot);
    this.finished.add(record);
    for (const oldest of this.finished) {
      if (this.finished.size <= LIMITS.rememberedCommands) break;
      this.forget(oldest);
    }
  }

  forgetEnded(which: (record: ProcessRecord) => boolean, keepLatest: number): void {
    for (const record of [...this.finished].filter(which).slice(0, -keepLatest)) this.forget(record);
  }

  forget(record: ProcessRecord): void {
    if (this.byId.get(record.id) !== record) return;
    this.byId.delete(record.id);
    this.bySlot.delete(record.slot);
    this.finished.delete(record);
    this.store.deleteProcess(this.computerId, record.id);
    this.changed.ring();
  }
}
