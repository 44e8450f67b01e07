import { Mutex } from 'async-mutex';
import type { Exit } from '../../shared/api.js';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { type BrowserAsk, GUEST_MOUNT, type ReadyBrowserResponse } from '../../shared/guest-protocol.js';
import { LIMITS, SCREEN } from '../../shared/limits.js';
import { FactKind } from '../../shared/node-protocol.js';
import type { Computer } from '../computers/computer.js';
import type { GuestLink } from '../guest/link.js';
import type { ProcessRecord } from '../processes/table.js';

/** Longer than the guest's own patience with a browser. */
const READY_TIMEOUT_MS = 100_000;

export type Opened = (ReadyBrowserResponse & { reused: boolean }) | { failure: Exit };

/** One computer's screen and browser. Each is a command with a cgroup of its own, so its death has a true cause. */
export class Desktop {
  private readonly starting = new Mutex();
  private asks = 0;

  constructor(private readonly computer: Computer) {}

  async open(url: string, use = { wake: true }): Promise<Opened> {
    const { journal, processes } = this.computer;
    const { reused, parts } = await this.starting.runExclusive(async () => {
      await this.computer.use(use);
      const before = journal.record.screenId;
      const screen = await this.ensure('screen');
      if (screen.id !== before && !screen.exit) {
        journal.tell({ kind: FactKind.SCREEN_STARTED, screenId: screen.id }, { screenId: screen.id });
      }
      return { reused: screen.id === before, parts: [screen, await this.ensure('browser')] };
    });

    const { connection } = await this.computer.use(use);
    const over = new AbortController();
    const failure = (): Exit | undefined => parts.find((part) => part.exit)?.exit;
    void processes.changed.until(() => !!failure(), over.signal).then(() => over.abort());
    try {
      const options = { signal: over.signal, timeoutMs: READY_TIMEOUT_MS };
      return { ...(await connection.link.guest.readyBrowser({ url }, options)), reused };
    } catch (error) {
      const exit = failure();
      if (exit) return { failure: exit };
      throw error;
    } finally {
      over.abort();
    }
  }

  /** For an `xdg-open` inside the computer. */
  async answer({ id, url }: BrowserAsk, link: GuestLink): Promise<void> {
    if (this.asks >= 2 * LIMITS.browserAsks) return;
    this.asks++;
    let failure = '';
    try {
      if (url.length > LIMITS.urlBytes) throw new CasuloError('INVALID_ARGUMENT', 'The URL is too long.');
      const opened = await this.open(url, { wake: false });
      if ('failure' in opened) {
        const { code, explanation } = opened.failure;
        failure = explanation?.memoryKill ? 'The browser ran out of memory.' : `The browser exited with code ${code}.`;
      }
    } catch (error) {
      failure = messageOf(error);
    }
    await link.guest.answerBrowserAsk({ id, failure }).catch(() => undefined);
    this.asks--;
  }

  private async ensure(service: 'screen' | 'browser'): Promise<ProcessRecord> {
    const { processes, commands } = this.computer;
    const command = `${GUEST_MOUNT}/${service} ${SCREEN.width} ${SCREEN.height}`;
    return processes.service(service) ?? commands.startService({ service }, command, {});
  }
}
