import type { Size, Usage } from '../shared/api.js';
import type { Fact, FactKind, Terms } from '../shared/node-protocol.js';

/** What a computer has been given. Only its worker changes these. */
export interface Settings {
  id: string;
  size: Size;
  /** The size whose memory is the kernel's limit, while that is above its own. */
  ceiling?: Size;
  terms: Terms;
  /** What its disk stands on. Unset until it has a disk. */
  image?: string;
  /** The allowance that its disk has. */
  diskBytes?: number;
  /** How many times it has booted. */
  boot: number;
}

/** What those who watch its present boot must still know after a restart of the node agent. */
export interface Notes {
  bootCpuSeconds: number;
  warnedPercent: number;
  guestKills: number;
  /** The process that is its screen, once the coordinator has been told of it. */
  screenId?: string;
  cursor?: Cursor;
}

/** Where its turns stand in its history. That is saved only with each snapshot, and this with each turn. */
export interface Cursor {
  /** Turn n begins at mark 2n, and ends at mark 2n + 1. The marks after `done` are still to get their snapshot. */
  mark: number;
  done: number;
  /** How many writing turns keep their checkpoints, as its latest turn said. */
  keep?: number;
  /** The checkpoint groups of its latest turn, and of the latest that has ended. */
  group: string;
  endedGroup: string;
  /** Set unless the disk is known to differ from the newest snapshot. */
  stamp?: string;
  /** The newest snapshot's marks, with those of the turns that have since written nothing. */
  newest?: { id: number; firstMark: number; lastMark: number; group: string };
  /** The snapshot that is being taken. It serves every mark that is due, or those up to `upTo`. */
  taking?: { id: number; group: string; upTo?: number };
}

export type NewFact = Partial<Omit<Fact, 'usage'>> & { kind: FactKind; usage?: Partial<Usage> };

/** A computer's record, as all but its worker have it. They can report what they see, and can change no state. */
export interface Journal {
  readonly record: Readonly<Settings & Notes>;
  /** The computer's own clock, which stands still unless it runs. */
  readonly runningMs: number;
  note(notes: Partial<Notes>): void;
  /** Saved with the next change. */
  noteCpu(seconds: number): void;
  /** Keeps a fact until the coordinator has acknowledged it. False if too many are waiting, and it is dropped. */
  tell(fact: NewFact, notes?: Partial<Notes>): boolean;
  atomically(step: () => void): void;
}
