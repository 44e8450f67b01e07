// All that serving a link needs of the fleet. The coordinator answers from its memory, and a gateway asks it.
import type { FileServiceDefinition } from '../shared/api.js';
import type { Clock } from '../shared/clock.js';
import type { Condition } from '../shared/condition.js';
import type { Log } from '../shared/log.js';
import type { InsideServiceDefinition } from '../shared/node-protocol.js';
import type { Stub } from '../shared/rpc/channel.js';
import type { ViewerStatus } from '../shared/viewer-status.js';
import type { Grant } from './grant.js';

export type Status = Pick<ViewerStatus, 'state' | 'screenId' | 'locale'>;

/** The way into a computer, through its node. */
export interface Way {
  inside: Pick<Stub<InsideServiceDefinition>, 'tunnel' | 'act'>;
  files: Pick<Stub<FileServiceDefinition>, 'statFile' | 'readFile' | 'writeFile'>;
  /** Its App's start command may not be listening yet. */
  appStarting: boolean;
  /** These two are for a link to the browser. */
  cdpPort: number;
  cdpPath: string;
}

/** A link that was accepted. */
export interface Visit {
  readonly grant: Grant;
  /** The same for all of the link's requests that come close together. */
  readonly identity: object;
  readonly changed: Condition;
  /** Differs after any change of the computer. */
  readonly revision: unknown;
  status(): Status;
  /** A token with which an open viewer reconnects after its link has expired. */
  ticket(): string;
  /** Resolves true once the link is revoked or its computer discarded, or false if the signal aborts first. */
  ended(signal: AbortSignal): Promise<boolean>;
  /** Keeps the computer awake until the returned function is first called. */
  hold(): () => void;
  /** A use that is over at once, and that nobody waits on. It wakes the computer. */
  touch(): void;
  /** Wakes the computer, and starts its browser if the link is to that. */
  enter(): Promise<Way>;
  /** Wakes nothing. */
  watch(): Promise<Way>;
  /** Those that any process has noted lately, for a computer that is running. */
  longPolls(): Promise<string[]>;
  /** A request of this name has been waiting a long time. */
  noteLongPoll(poll: string): void;
  /** A file has been written. */
  noteChange(): Promise<void>;
}

export interface Refusal {
  refused: 'expired' | 'invalid';
  /** The computer's, unless the link is forged. */
  locale?: string;
}

export interface Site {
  /** Where people reach the links. */
  publicUrl: URL;
  /** A preview's host is its token, a dot and this. */
  previewDomain: string;
}

export interface Admitter {
  readonly clock: Clock;
  readonly log: Log;
  readonly site: Site;
  readonly idleTimeoutMs: number;
  admit(token: string, subject: string): Promise<Visit | Refusal>;
}

/** Runs one call that has no stream to outlast it. */
export async function callIn<T>(visit: Visit, step: (way: Way) => Promise<T>): Promise<T> {
  const release = visit.hold();
  try {
    return await step(await visit.enter());
  } finally {
    release();
  }
}
