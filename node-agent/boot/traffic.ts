// What one boot's commands reach and are refused: the questions that they raise, and the counts for their turns.
import { Mutex } from 'async-mutex';
import { ProcessRole, Question, type Refusal, RefusalReason, type Refusals } from '../../shared/api.js';
import type { Clock } from '../../shared/clock.js';
import { LIMITS } from '../../shared/limits.js';
import { parseTermsNetwork } from '../../shared/network.js';
import { FactKind, Permits } from '../../shared/node-protocol.js';
import { Tally } from '../../shared/traffic.js';
import type { Cgroup } from '../cgroups/cgroup.js';
import type { Host } from '../host.js';
import type { Journal } from '../journal.js';
import { Policy } from '../network/policy.js';
import type { Collected, Proxy } from '../network/proxy.js';
import type { Notice, Peer } from '../network/proxy-protocol.js';
import type { ProcessRecord, ProcessTable } from '../processes/table.js';

const COLLECT_MS = 15_000;
/** For a socket's command, at once, so that one computer's do not hold up another's. */
const MOST_SEARCHES = 4;

export const NO_PERMITS = Permits.fromPartial({});

/** `question`: it was held, and may have been answered since. */
type Met = Pick<Notice, 'refusal' | 'question'> & { byAddress?: boolean };

export class Traffic {
  readonly proxy: Proxy;
  private readonly clock: Clock;
  private readonly tally = new Tally();
  private readonly collecting = new Mutex();
  private collectedAt: number;
  /** For each command, the latest refusal of each host. */
  private readonly met = new WeakMap<ProcessRecord, Map<string, Met>>();
  /** By turn, the questions that have been raised under this revision of the permits. */
  private raised = { revision: '', byTurn: new Map<string, Set<string>>() };
  /** Until when a turn is signalled for its latest question, on the monotonic clock. */
  private readonly signalUntil = new Map<string, number>();
  private searches = 0;

  constructor(
    private readonly host: Host,
    pid: number,
    private readonly cgroup: Cgroup,
    private readonly journal: Journal,
    private readonly processes: ProcessTable,
  ) {
    this.clock = host.clock;
    this.collectedAt = host.clock.monotonic();
    this.proxy = host.proxyOf(journal.record.id, pid, (notice) => this.hear(notice));
  }

  tick(now: number): void {
    if (now - this.collectedAt >= COLLECT_MS && !this.collecting.isLocked()) void this.collect();
  }

  /** Puts all the traffic so far into a fact. Never rejects. */
  collect(): Promise<void> {
    return this.collecting.runExclusive(async () => {
      this.collectedAt = this.clock.monotonic();
      const { byName, byAddress } = await this.proxy.collect();
      for (const counts of [...byName, ...byAddress]) this.tally.add(counts);
      try {
        this.blameForAddresses(byAddress.filter(({ refusals }) => refusals).slice(-LIMITS.hostsPerTurn));
        const traffic = this.tally.take();
        if (traffic.length > 0 && !this.journal.tell({ kind: FactKind.TRAFFIC, traffic }))
          for (const counts of traffic) this.tally.add(counts);
      } catch (err) {
        this.host.log.warn({ computerId: this.journal.record.id, err }, "a computer's traffic was not recorded");
      }
    });
  }

  /** Undefined unless something must be known before this command's exit is recorded. A driver's exit ends its turn. */
  beforeExit(process: ProcessRecord): Promise<void> | undefined {
    const due = process.role === ProcessRole.DRIVER || this.collecting.isLocked() || this.proxy.mayHaveRefused();
    return due ? this.collect() : undefined;
  }

  /**
   * Undefined if it was refused nothing. A command may succeed all the same, as `curl … | sh` does. It is then told only of
   * names that are still closed, since many programs try addresses in passing.
   */
  refusalsOf(process: ProcessRecord, succeeded = false): Refusals | undefined {
    const met = [...(this.met.get(process)?.values() ?? [])];
    if (met.length === 0) return undefined;
    const policy = new Policy(parseTermsNetwork(this.journal.record.terms.network), this.permits);
    const hosts = met.flatMap((each): Refusal | [] => {
      const { refusal, question, byAddress } = each;
      if (question) {
        const now = policy.connection({ name: refusal.host, port: refusal.port, named: question === refusal.host });
        return now.is === 'allowed' ? [] : now.is === 'refused' ? { ...refusal, reason: now.reason } : refusal;
      }
      const passing = byAddress || (isPending(each) && policy.lookup(refusal.host).is === 'allowed');
      return succeeded && passing ? [] : refusal;
    });
    return hosts.length > 0 ? { hosts } : undefined;
  }

  /** So that the browser's next page is not blamed for its earlier ones. */
  forgetRefusals(process: ProcessRecord): void {
    this.met.delete(process);
  }

  private get permits(): Permits {
    return this.proxy.permits ?? NO_PERMITS;
  }

  private async hear({ refusal, peer, question }: Notice): Promise<void> {
    const process = await this.ownerOf(peer);
    if (process) this.blame(process, { refusal, question });
    if (question) this.raise(question, refusal.port, process);
  }

  private blame(process: ProcessRecord, met: Met): void {
    const byHost = this.met.get(process) ?? new Map<string, Met>();
    const { host } = met.refusal;
    byHost.delete(host);
    this.met.set(process, byHost.set(host, met));
    // One that still waits for its answer matters more than the refusals that came after it.
    const [oldest] = [...byHost].sort(([, a], [, b]) => Number(isPending(a)) - Number(isPending(b)));
    if (oldest && byHost.size > LIMITS.refusalsPerCommand) byHost.delete(oldest[0]);
  }

  /** The kernel does not say whose they were. So they count against a command that ran alone, or that names them. */
  private blameForAddresses(refused: Collected['byAddress']): void {
    const living = refused.length > 0 ? this.living() : [];
    for (const { host, address, port } of refused) {
      const reason = host === address ? RefusalReason.NOT_LISTED : RefusalReason.PROTECTED_ADDRESS;
      const refusal = { host, port, reason, address: host === address ? '' : address };
      for (const process of living) {
        const named = process.command.split(/[^\w.-]+/).includes(host);
        if (living.length === 1 || named) this.blame(process, { refusal, byAddress: true });
      }
    }
  }

  private raise(question: string, port: number, process: ProcessRecord | undefined): void {
    const { permits, journal } = this;
    const now = this.clock.monotonic();
    if (this.raised.revision !== permits.revision) this.raised = { revision: permits.revision, byTurn: new Map() };
    // The browser, an App, and what an earlier turn left running ask in whichever turn is busy.
    const mayAsk = permits.asking.filter(({ hosts, busy, room }) => hosts.includes(question) || (busy && room > 0));
    const turn =
      mayAsk.find(({ turnId }) => turnId === process?.turnId) ??
      mayAsk.find(({ hosts }) => hosts.includes(question)) ??
      mayAsk[0];
    if (!turn) return;
    const { turnId } = turn;
    const raised = this.raised.byTurn.get(turnId) ?? new Set();
    if (!turn.hosts.includes(question) && !raised.has(question) && raised.size < turn.room) {
      const command = process?.service ?? process?.command.slice(0, LIMITS.questions.commandCharacters);
      const asked = Question.fromPartial({ host: question, port, processId: process?.id, command });
      if (!journal.tell({ kind: FactKind.ASKED, turnId, question: asked })) return;
      this.raised.byTurn.set(turnId, raised.add(question));
      this.signalUntil.set(turnId, now + permits.holdMs);
    }
    for (const [id, until] of this.signalUntil) if (until < now) this.signalUntil.delete(id);
    // Not for ever, or a program that keeps trying would keep open the turn of a backend that has died. A driver can
    // signal as it likes anyway.
    const driven = this.processes
      .boundToTurns()
      .some((each) => each.turnId === turnId && each.role === ProcessRole.DRIVER);
    if (driven || this.signalUntil.has(turnId)) this.host.unsent.signal(journal.record.id, turnId);
  }

  private async ownerOf(peer: Peer): Promise<ProcessRecord | undefined> {
    const living = this.living();
    if (living.length <= 1) return living[0];
    if (this.searches >= MOST_SEARCHES) return undefined;
    const owners = new Map(living.reverse().flatMap((each) => this.cgroup.pidsOf(each.slot).map((pid) => [pid, each])));
    this.searches++;
    return owners.get((await this.proxy.holderOf(peer, [...owners.keys()]).finally(() => this.searches--)) ?? 0);
  }

  /** The commands that run, or have left something running. */
  private living(): ProcessRecord[] {
    return this.processes.withCgroups().filter(({ exit, slot }) => !exit || this.cgroup.pidsOf(slot).length > 0);
  }
}

const isPending = ({ refusal }: Met): boolean => refusal.reason === RefusalReason.PENDING;
