import { constants } from 'node:os';
import { Mutex } from 'async-mutex';
import type { Exit, Refusals } from '../../shared/api.js';
import { browserVariables } from '../../shared/browser.js';
import { CasuloError, hasReason, messageOf } from '../../shared/errors.js';
import { type BrowserAsk, GUEST_MOUNT, type ReadyBrowserResponse } from '../../shared/guest-protocol.js';
import { LIMITS, SCREEN } from '../../shared/limits.js';
import { FactKind } from '../../shared/node-protocol.js';
import type { Boots } from '../boot/boot.js';
import type { Commands } from '../boot/commands.js';
import type { GuestLink } from '../guest/link.js';
import type { Journal } from '../journal.js';
import type { ProcessRecord, ProcessTable } from '../processes/table.js';

/** Longer than the guest itself waits for a browser. */
const READY_TIMEOUT_MS = 100_000;

const { SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP } = constants.signals;
/** As a shell reports them. After any other exit, the browser was closed on purpose or ran out of memory. */
const CRASH_CODES = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP].map((signal) => 128 + signal);
/** A browser that crashes again within this stays closed. */
const STABLE_MS = 30_000;

export type Opened =
  (ReadyBrowserResponse & { reused: boolean }) | { failure: Exit } | { refusals: Refusals; notLoaded: string };

/** One computer's screen and browser. Each is a command with a cgroup of its own, so its death has a true cause. */
export class Desktop {
  private readonly starting = new Mutex();
  private asks = 0;
  private watchedBrowser?: ProcessRecord;
  private restartedAt = -Infinity;

  constructor(
    private readonly journal: Journal,
    private readonly processes: ProcessTable,
    private readonly commands: Commands,
    private readonly boots: Boots,
  ) {}

  async open(url: string, env: Record<string, string> = {}, use = { wake: true }): Promise<Opened> {
    const earlier = this.processes.service('browser');
    const opened = await this.openOnce(url, env, use);
    // The browser that it found may have been killed a moment before, with its exit not yet heard of.
    const wasDying = 'failure' in opened && opened.failure === earlier?.exit && !earlier.memoryKill;
    return wasDying ? this.openOnce(url, env, use) : opened;
  }

  private async openOnce(url: string, env: Record<string, string>, use: { wake: boolean }): Promise<Opened> {
    const { journal, processes } = this;
    const { reused, screen, browser } = await this.starting.runExclusive(async () => {
      await this.boots.use(use);
      const before = journal.record.screenId;
      const screen = await this.ensure('screen', {});
      if (screen.id !== before && !screen.exit) {
        journal.tell({ kind: FactKind.SCREEN_STARTED, screenId: screen.id }, { screenId: screen.id });
      }
      return { reused: screen.id === before, screen, browser: await this.ensure('browser', browserVariables(env)) };
    });
    if (this.watchedBrowser !== browser) this.restartAfterCrash(screen, browser, env).catch(() => undefined);

    const { boot, connection } = await this.boots.use(use);
    boot.traffic.forgetRefusals(browser);
    const over = new AbortController();
    const failure = (): Exit | undefined => screen.exit ?? browser.exit;
    void processes.changed.until(() => !!failure(), over.signal).then(() => over.abort());
    try {
      const options = { signal: over.signal, timeoutMs: READY_TIMEOUT_MS };
      return { ...(await connection.link.guest.readyBrowser({ url }, options)), reused };
    } catch (error) {
      const exit = failure();
      if (exit) return { failure: exit };
      const refusals = hasReason(error, 'PAGE_NOT_LOADED') && boot.traffic.refusalsOf(browser);
      if (refusals) return { refusals, notLoaded: messageOf(error) };
      throw error;
    } finally {
      over.abort();
    }
  }

  /** For an `xdg-open` inside the computer. */
  async answer({ id, url, env }: BrowserAsk, link: GuestLink): Promise<void> {
    if (this.asks >= 2 * LIMITS.browserAsks) return;
    this.asks++;
    let failure = '';
    try {
      if (url.length > LIMITS.urlBytes) throw new CasuloError('INVALID_ARGUMENT', 'The URL is too long.');
      const opened = await this.open(url, env, { wake: false });
      if ('refusals' in opened) {
        const hosts = opened.refusals.hosts.map(({ host }) => host).join(', ');
        failure = `${opened.notLoaded} The computer's network does not allow ${hosts}, or not yet.`;
      } else if ('failure' in opened) {
        const { code, explanation } = opened.failure;
        failure = explanation?.memoryKill ? 'The browser ran out of memory.' : `The browser exited with code ${code}.`;
      }
    } catch (error) {
      failure = messageOf(error);
    }
    await link.guest.answerBrowserAsk({ id, failure }).catch(() => undefined);
    this.asks--;
  }

  private async restartAfterCrash(
    screen: ProcessRecord,
    browser: ProcessRecord,
    env: Record<string, string>,
  ): Promise<void> {
    const { journal, processes } = this;
    this.watchedBrowser = browser;
    await processes.changed.until(() => !!browser.exit || processes.find(browser.id) !== browser);
    const crashed = CRASH_CODES.includes(browser.exit?.code ?? 0) && !browser.memoryKill && !screen.exit;
    if (!crashed || journal.runningMs < this.restartedAt + STABLE_MS) return;
    this.restartedAt = journal.runningMs;
    await this.open('', env, { wake: false });
  }

  private async ensure(service: 'screen' | 'browser', env: Record<string, string>): Promise<ProcessRecord> {
    const { processes, commands } = this;
    const command = `${GUEST_MOUNT}/${service} ${SCREEN.width} ${SCREEN.height}`;
    return processes.service(service) ?? commands.startService({ service }, command, env);
  }
}
