import type { Grant } from '../../gateway/grant.js';
import type { Admitter, Status, Visit, Way } from '../../gateway/visit.js';
import { ComputerState } from '../../shared/api.js';
import type { Condition } from '../../shared/condition.js';
import type { Computer } from '../computers/computer.js';
import type { Core } from '../core.js';
import { type Admitted, hasEnded, type Links } from '../links/links.js';
import type { NodeLink } from '../nodes/node.js';
import { openBrowser } from './browser.js';

/** How long a request waits for an App's start command to listen, after its computer has started. */
const APP_START_MS = 30_000;

export function localAdmitter(core: Core, links: Links): Admitter {
  const { clock, log, timers } = core.context;
  return {
    ...{ clock, log, site: links.settings, idleTimeoutMs: timers.idleTimeoutMs },
    async admit(token, subject) {
      const admitted = await links.admit(token, subject);
      return 'refused' in admitted ? admitted : new LocalVisit(core, links, admitted);
    },
  };
}

/** What a link does to its computer, whether this process serves it or a gateway does. */
export class LocalVisit implements Visit {
  readonly computer: Computer;
  readonly identity: object;
  readonly grant: Grant;
  readonly changed: Condition;

  constructor(
    private readonly core: Core,
    private readonly links: Links,
    readonly admitted: Admitted,
  ) {
    this.identity = this.computer = admitted.computer;
    this.grant = admitted.grant;
    this.changed = admitted.computer.changed;
  }

  get revision(): unknown {
    return this.computer.row;
  }

  status(): Status {
    const { state, screenId = '', locale } = this.computer.row;
    const awake = state === ComputerState.RUNNING ? 'running' : 'stopped';
    const own = state === ComputerState.HIBERNATED ? 'hibernated' : awake;
    return { state: this.computer.node.ready ? own : 'unreachable', screenId, locale };
  }

  ticket(): string {
    return this.links.ticket(this.admitted);
  }

  ended(signal: AbortSignal): Promise<boolean> {
    return this.changed.until(() => hasEnded(this.admitted), signal).finally(this.computer.follow());
  }

  hold(): () => void {
    return this.core.access.hold(this.computer);
  }

  touch(): void {
    this.core.access.touch(this.computer);
  }

  async enter(): Promise<Way> {
    const browser = this.grant.purpose === 'cdp' ? await openBrowser(this.core, this.grant.computerId, '') : undefined;
    return this.wayOver(await this.core.access.wake(this.computer), browser);
  }

  async watch(): Promise<Way> {
    return this.wayOver(await this.core.nodes.reach(this.computer.node));
  }

  longPolls(): Promise<string[]> {
    return Promise.resolve(this.links.longPollsOf(this.computer).recent(this.core.context.clock.monotonic()));
  }

  noteLongPoll(poll: string): void {
    this.links.longPollsOf(this.computer).note(poll, this.core.context.clock.monotonic());
  }

  noteChange(): Promise<void> {
    return this.core.workers.noteChange(this.computer);
  }

  private wayOver({ inside, files }: NodeLink, { cdpPort = 0, cdpPath = '' } = {}): Way {
    const { agents, context } = this.core;
    const { row, bootedAt } = this.computer;
    const appStarting = context.clock.monotonic() < bootedAt + APP_START_MS && !!agents.of(row).startCommand;
    return { inside, files, appStarting, cdpPort, cdpPath };
  }
}
