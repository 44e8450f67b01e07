import { type Cause, type Exit, type MemoryKill, type Process, ProcessRole, type Size } from '../../shared/api.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import type { Shortage } from '../../shared/guest-protocol.js';
import { LIMITS } from '../../shared/limits.js';
import type { TurnCommands } from '../../shared/node-protocol.js';
import type { NodeStore } from '../store.js';

export type MemoryCause = Cause.OUT_OF_MEMORY | Cause.HOST_OUT_OF_MEMORY;

/** A limit that a program was given by something other than Casulo. */
export interface OwnLimit {
  shortage: Shortage;
  bytes: number;
}

export interface ProcessRecord {
  id: string;
  slot: string;
  /** The host's id for its first process. */
  pid: number;
  /** The computer's own id for it. This and the next two are unset in an earlier version's record. */
  innerPid?: number;
  cwd?: string;
  user?: string;
  command: string;
  role: ProcessRole;
  turnId: string;
  terminal?: boolean;
  /** Set for a command that Casulo itself started. */
  service?: 'screen' | 'browser' | 'app' | 'kernel';
  appRevision?: number;
  kernelId?: string;
  /** A kernel that was killed for that. */
  ignoredInterrupt?: boolean;
  /** On the computer's own clock. */
  beganAt?: number;
  timeoutAt?: number;
  signalsSent: Record<number, Cause>;
  /** Kills for memory in its cgroup that have been reported; when the last was noticed, on the computer's clock; and what it was. */
  kills: number;
  killAt?: number;
  outlivedKillMs?: number;
  memoryKill?: MemoryKill;
  killCause?: MemoryCause;
  /** The size whose memory its runtimes were told to use, the other limits that they were seen to have, and the most that it held. */
  heapSize?: Size;
  ownLimits?: OwnLimit[];
  peakBytes?: number;
  exit?: Exit;
  outputBytes?: number;
}

const ARCHIVED_COMMAND_CHARACTERS = 100;
/** With the longest ids, this many still fit in a message. */
const PAGE_OF_COMMANDS = 250;

function shortened(record: ProcessRecord): ProcessRecord {
  const { id, slot, pid, innerPid, user, role, turnId, terminal, exit, outputBytes } = record;
  const command = record.command.slice(0, ARCHIVED_COMMAND_CHARACTERS);
  return {
    id,
    slot,
    pid,
    innerPid,
    user,
    command,
    role,
    turnId,
    terminal,
    exit,
    outputBytes,
    signalsSent: {},
    kills: 0,
  };
}

export function toProcess(record: ProcessRecord): Process {
  const { id, command, role, turnId, exit, terminal = false, service = '', innerPid = 0, cwd = '', user = '' } = record;
  return { id, command, role, turnId, exit, terminal, service, pid: innerPid, cwd, user };
}

/**
 * One computer's commands: all that run or left something running, and the latest that ended. Older ones stay on disk
 * until their turn ends, so that no retry runs them again.
 */
export class ProcessTable {
  readonly changed = new Condition();
  private readonly byId = new Map<string, ProcessRecord>();
  /** Those whose cgroup still exists. */
  private readonly bySlot = new Map<string, ProcessRecord>();
  /** The rest, in the order in which they are forgotten. */
  private readonly finished = new Set<ProcessRecord>();

  /** How many commands each turn has started, cached from the store. */
  private readonly turnCounts = new Map<string, number>();
  private tallies?: TurnCommands[];

  constructor(
    private readonly store: NodeStore,
    private readonly computerId: string,
  ) {
    for (const record of store.processes<ProcessRecord>(computerId)) {
      this.byId.set(record.id, record);
      if (record.exit) this.finished.add(record);
      else this.bySlot.set(record.slot, record);
    }
  }

  find(id: string): ProcessRecord | undefined {
    return this.byId.get(id);
  }

  /** The command that a start with these ids would repeat. */
  repeated(id: string, turnId: string): ProcessRecord | undefined {
    const archived = this.store
      .archivedTurnCommands<ProcessRecord>(this.computerId, id)
      .find((record) => record.turnId === turnId);
    return archived ?? this.byId.get(id);
  }

  countIn(turnId: string): number {
    const count = this.turnCounts.get(turnId) ?? this.store.countTurnCommands(this.computerId, turnId);
    this.turnCounts.set(turnId, count);
    return count;
  }

  /** How many commands each turn has started, and how they ended. */
  tallyByTurn(): TurnCommands[] {
    if (this.tallies) return this.tallies;
    const byTurn = new Map<string, TurnCommands>();
    for (const { turnId, cause, count } of this.store.turnCommandCauses(this.computerId)) {
      const tally = byTurn.get(turnId) ?? { turnId, count: 0, causes: [] };
      byTurn.set(turnId, tally);
      tally.count += count;
      if (cause) tally.causes.push({ cause, count });
    }
    return (this.tallies = [...byTurn.values()]);
  }

  /** For a move: a page of its open turns' commands, all of which have ended. */
  turnCommandsAfter(after: number): { records: string[]; last: number } {
    const rows = this.store.pageOfTurnCommands(this.computerId, after, PAGE_OF_COMMANDS);
    const records = rows.map(({ id, body }) => body ?? JSON.stringify(shortened(this.get(id))));
    return { records, last: rows.at(-1)?.at ?? after };
  }

  addTurnCommands(records: string[]): void {
    this.tallies = undefined;
    this.store.atomically(() => {
      for (const text of records) {
        const record = JSON.parse(text) as ProcessRecord;
        this.store.addTurnCommand(this.computerId, record);
        this.store.archiveTurnCommand(this.computerId, record);
      }
    });
  }

  /** Counts work that has no process of its own among its turn's commands: first with no exit, and then with one. */
  countInTurn(record: ProcessRecord): void {
    this.tallies = undefined;
    if (!record.exit) this.turnCounts.set(record.turnId, this.countIn(record.turnId) + 1);
    this.store.atomically(() => {
      if (!record.exit) this.store.addTurnCommand(this.computerId, record);
      this.store.archiveTurnCommand(this.computerId, record);
    });
  }

  releaseTurn(turnId: string): void {
    this.turnCounts.delete(turnId);
    this.tallies = undefined;
    this.store.deleteTurnCommands(this.computerId, turnId);
  }

  get(id: string): ProcessRecord {
    const record = this.byId.get(id) ?? this.store.archivedTurnCommands<ProcessRecord>(this.computerId, id).at(-1);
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
    const { turnId } = record;
    this.tallies = undefined;
    if (turnId) this.turnCounts.set(turnId, this.countIn(turnId) + 1);
    this.store.atomically(() => {
      this.store.saveProcess(this.computerId, record);
      if (turnId) this.store.addTurnCommand(this.computerId, record);
    });
    this.byId.set(record.id, record);
    this.bySlot.set(record.slot, record);
  }

  update(record: ProcessRecord, changes: Partial<ProcessRecord>): void {
    Object.assign(record, changes);
    if (changes.exit) this.tallies = undefined;
    if (this.byId.get(record.id) === record) this.store.saveProcess(this.computerId, record);
    this.changed.notify();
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
    this.store.atomically(() => {
      this.store.deleteProcess(this.computerId, record.id);
      if (!record.turnId) return;
      // One with no exit never ran, so a retry may run it.
      if (record.exit) this.store.archiveTurnCommand(this.computerId, shortened(record));
      else this.store.deleteTurnCommand(this.computerId, record);
    });
    if (!record.exit) this.turnCounts.delete(record.turnId);
    this.tallies = undefined;
    this.changed.notify();
  }
}
