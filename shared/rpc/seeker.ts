import type { Clock } from '../clock.js';
import { Condition } from '../condition.js';
import { CasuloError, messageOf } from '../errors.js';
import type { Log } from '../log.js';

const RECONNECT_MS = 250;
const REFUSED_RECONNECT_MS = 5000;
/** The coordinator calls a node back before it says welcome. */
const WELCOME_MS = 4000;
const WATCH_MS = 250;

/** One stream to one coordinator. */
export interface Session {
  readonly address: string;
  readonly over: AbortController;
  /** Counted in ticks, so that this process's own stall is not taken for the coordinator's silence. Each message resets it. */
  silentMs: number;
  /** How much silence ends it. Unset until the welcome. */
  patienceMs?: number;
}

/** Keeps one stream to whichever coordinator is active, which is the one that says welcome. */
export class Seeker {
  /** Resolves at `markJoined`. Rejects if a coordinator refuses before that. */
  readonly joined: Promise<void>;
  /** Notified when `current` changes. */
  readonly changed = new Condition();
  current?: Session;
  private settleJoined!: (refusal?: Error) => void;
  private readonly lastWarnings = new Map<string, string>();
  private readonly stopping = new AbortController();

  constructor(
    private readonly host: { clock: Clock; log: Log },
    private readonly who: 'node' | 'gateway',
    addresses: string[],
    /** Runs a stream until it ends, or until its session is over. */
    private readonly run: (session: Session) => Promise<void>,
  ) {
    this.joined = new Promise((resolve, reject) => {
      this.settleJoined = (refusal) => (refusal ? reject(refusal) : resolve());
    });
    // Side by side, so that a frozen coordinator delays nobody.
    for (const address of addresses) void this.keepTrying(address);
  }

  stop(): void {
    this.stopping.abort();
  }

  markWelcomed(session: Session, patienceMs: number): void {
    this.current?.over.abort();
    this.current = Object.assign(session, { patienceMs });
    this.lastWarnings.clear();
    this.changed.notify();
  }

  markJoined(): void {
    this.settleJoined();
  }

  /** False if the session is over first. */
  welcomeOf(session: Session): Promise<boolean> {
    return this.changed.until(() => this.current === session, session.over.signal);
  }

  private async keepTrying(address: string): Promise<void> {
    const { signal } = this.stopping;
    while ((await this.changed.until(() => !this.current, signal)) && !signal.aborted) {
      let delayMs = RECONNECT_MS;
      try {
        await this.runSession({ address, over: new AbortController(), silentMs: 0 });
      } catch (error) {
        if (signal.aborted) return;
        const refused = error instanceof CasuloError && !error.retryable;
        if (refused) this.settleJoined(error);
        if (refused) delayMs = REFUSED_RECONNECT_MS;
        if (!this.current) this.warnOnce(address, messageOf(error), refused);
      }
      await this.host.clock.sleep(delayMs, signal);
    }
  }

  private warnOnce(address: string, reason: string, refused: boolean): void {
    const gist = reason.replace(/\(.*\)/, '');
    if (this.lastWarnings.get(address) === gist) return;
    this.lastWarnings.set(address, gist);
    this.host.log.warn(
      { address, reason },
      refused ? `the coordinator refuses this ${this.who}` : 'no active coordinator here; trying again',
    );
  }

  private async runSession(session: Session): Promise<void> {
    const end = (): void => session.over.abort();
    const stopWatching = this.host.clock.every(WATCH_MS, () => {
      if ((session.silentMs += WATCH_MS) > (session.patienceMs ?? WELCOME_MS)) end();
    });
    this.stopping.signal.addEventListener('abort', end);
    try {
      await this.run(session);
    } catch (error) {
      throw session.over.signal.aborted ? new CasuloError('UNAVAILABLE', 'The coordinator is silent.') : error;
    } finally {
      this.stopping.signal.removeEventListener('abort', end);
      stopWatching();
      end();
      if (this.current === session) this.current = undefined;
      this.changed.notify();
    }
  }
}
