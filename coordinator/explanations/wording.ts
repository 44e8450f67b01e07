import { Cause, type LostWork, type MemoryKill, type Refusal } from '../../shared/api.js';

/** What an explanation is about. `process` is the one that the kernel killed. The last four are about a computer. */
export type Subject =
  | 'command'
  | 'code'
  | 'kernel'
  | 'process'
  | 'write'
  | 'browser'
  | 'turn'
  | 'hibernated'
  | 'stopped'
  | 'resized'
  | 'discarded';

/** The causes of code that ended in an exception of its own. */
export const RAISED = new Set([Cause.FAILED, Cause.NETWORK_REFUSED, Cause.APPROVAL_PENDING]);

/** Whole sentences, for after the reason why a kernel has gone. */
export interface KernelWords {
  ignoredInterrupt: string;
  lost: string;
}

export interface MemoryWords extends MemoryKill {
  /** Such as "4 GB". */
  limit: string;
  /** The computer was within its limit. */
  byHost: boolean;
}

export interface LostWords extends LostWork {
  /** Such as "2030-01-31 12:00:00 UTC". */
  savedAt?: string;
}

export interface RefusalWords extends Refusal {
  /** The host, with its port unless that is the web's. */
  target: string;
  /** The entry of `network` that would allow it. */
  entry: string;
  /** A ready set that has that entry. */
  set?: string;
}

export interface Occasion {
  subject: Subject;
  cause: Cause;
  /** A command's, or the driver's if that ended the turn. */
  exitCode?: number;
  /** Such as "SIGKILL". */
  signal?: string;
  memory?: MemoryWords;
  /** A limit of the program's own, such as "64 MB" and "-Xmx". */
  program?: { limit: string; setting: string };
  /** The allowance, such as "20 GB". */
  disk?: string;
  /** What a computer that went on without its host lacks. */
  lost?: LostWords;
  /** What a command, or a turn's driver, was refused. */
  refused?: RefusalWords[];
  /** The folder to which a computer's changes were moved so that it could start. */
  setAside?: string;
  /** What a computer was resized to. */
  size?: string;
}
