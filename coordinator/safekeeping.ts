import { randomBytes } from 'node:crypto';
import { ComputerState, type ObjectStore as View } from '../shared/api.js';
import { toDate } from '../shared/clock.js';
import { hasReason } from '../shared/errors.js';
import { LIMITS } from '../shared/limits.js';
import type { Agenda } from './agenda.js';
import { archive } from './computers/archiver.js';
import type { Computer } from './computers/computer.js';
import type { Directory } from './computers/registry.js';
import type { Saver } from './computers/saver.js';
import type { Workers } from './computers/workers.js';
import type { Context } from './context.js';
import type { Environments } from './environments/environments.js';
import { announce } from './events/envelope.js';
import type { Node } from './nodes/node.js';
import type { Nodes } from './nodes/nodes.js';
import type { ObjectStore } from './saves/object-store.js';
import { coveredOf, isSaved, progressOf, saveWait } from './saves/progress.js';
import { Sweeper } from './saves/sweeper.js';
import { restMs, savePace, tickMs } from './timers.js';

const PROBE_MS = { working: 15_000, failing: 2000 };
const OUTAGE = 'store-outage';

interface Parts {
  nodes: Nodes;
  registry: Directory;
  workers: Workers;
  environments: Environments;
}

/** The background work of an installation with an object store: it saves, archives, sweeps, and says when that fails. */
export class Safekeeping {
  readonly objects: ObjectStore;
  private readonly stopping = new AbortController();
  private readonly underWay = new Map<Computer, { node: Node; archiving: boolean; done: Promise<unknown> }>();
  private readonly agenda: Agenda<Computer, Node>;
  private readonly loops: Promise<void>[];
  /** Why a node that answers could not save, as of the last tick. */
  private nodeProblem = '';

  constructor(
    private readonly context: Context,
    private readonly parts: Parts,
    private readonly saver: Saver,
  ) {
    const { timers } = context;
    const objects = (this.objects = saver.objects);
    this.agenda = parts.registry.newAgenda();
    const sweeper = new Sweeper(context, objects);
    const probeMs = (): number =>
      Math.min(objects.working ? PROBE_MS.working : PROBE_MS.failing, timers.saveIntervalMs);
    this.loops = [
      this.repeat(
        () => Promise.resolve(this.tick()),
        () => 2 * tickMs(timers),
      ),
      this.repeat(() => objects.probe().then(() => this.announceOutage()), probeMs),
      this.repeat(
        async () => {
          while (objects.working && !this.stopping.signal.aborted && (await sweeper.sweep()));
        },
        () => savePace(timers).gapMs,
      ),
    ];
  }

  /** Resolves once nothing more will be written to the database. */
  async stop(): Promise<void> {
    this.stopping.abort();
    this.saver.stop();
    this.objects.bucket.close();
    await Promise.all([...this.loops, ...Array.from(this.underWay.values(), ({ done }) => done)]);
  }

  view(): View {
    const { registry } = this.parts;
    const view = { unsavedComputers: 0, archivedComputers: registry.dormant.total, retrievingComputers: 0 };
    let since: number | undefined;
    for (const { row, discarded, unsavedSince: own } of registry.all()) {
      if (discarded || row.purpose) continue;
      if (own !== undefined) [view.unsavedComputers, since] = [view.unsavedComputers + 1, Math.min(own, since ?? own)];
      view.archivedComputers += Number(row.state === ComputerState.ARCHIVED);
      view.retrievingComputers += Number(!!row.move?.retrieval);
    }
    return { ...view, url: this.objects.bucket.url, problem: this.problem, unsavedSinceTime: toDate(since) };
  }

  private get problem(): string {
    return this.objects.problem || this.nodeProblem;
  }

  private async repeat(step: () => Promise<void>, waitMs: () => number): Promise<void> {
    const { clock, log } = this.context;
    const { signal } = this.stopping;
    for (; !signal.aborted; await clock.sleep(waitMs(), signal))
      await step().catch(
        (error: unknown) => signal.aborted || log.warn({ err: error }, 'work on the object store failed'),
      );
  }

  private tick(): void {
    const { nodes, registry } = this.parts;
    const now = this.context.clock.monotonic();
    const busy = new Map<Node, { saves: number; archiving: boolean }>();
    for (const { node, archiving } of this.underWay.values()) {
      const others = busy.get(node);
      busy.set(node, { saves: (others?.saves ?? 0) + 1, archiving: archiving || !!others?.archiving });
    }
    this.nodeProblem = '';
    for (const node of nodes.all()) {
      const due: [Computer, number][] = [];
      let unused: Computer | undefined;
      const calm = !node.row.lost && !node.capacity.poolShort;
      for (const computer of calm ? this.agenda.dueIn(node, now) : registry.on(node)) {
        // Until it is known to need nothing.
        this.agenda.stir(computer);
        if (!(computer.away || nodes.answering(node)) || !this.isKept(computer)) continue;
        const dueAt = computer.saves.dueAt(this.waitOf(computer), now) ?? Infinity;
        const { problem } = computer.saves;
        if (problem?.ofStore)
          this.nodeProblem ||= computer.away ? problem.message : `Node ${node.id}: ${problem.message}`;
        if (this.underWay.has(computer) || computer.move || !this.objects.working) continue;
        if (dueAt <= now) due.push([computer, dueAt]);
        else if (this.isUnused(computer)) {
          if (computer.usedAt < (unused?.usedAt ?? Infinity) && computer.saves.mayTry(now)) unused = computer;
        } else if (calm && !problem) this.agenda.rest(computer, Math.min(dueAt, now + this.restMs(computer)));
      }
      const { saves = 0, archiving = false } = busy.get(node) ?? {};
      this.saveSome(due, LIMITS.savesPerNode - saves);
      // One at a time, the longest unused first, so that no more leave a pool than it takes to make room.
      if (unused && !archiving) this.archive(unused);
    }
  }

  private restMs({ row, usedAt }: Computer): number {
    const { clock, timers } = this.context;
    const mayArchive = row.state === ComputerState.STOPPED && row.purpose !== 'environment';
    const archiveInMs = mayArchive ? usedAt + timers.archiveAfterMs - clock.now() : Infinity;
    return Math.min(archiveInMs, restMs(timers, 'asleep', row.position));
  }

  /** Those in use go first. A backlog of others, as when the store is new, leaves them half of a node's saves. */
  private saveSome(due: [computer: Computer, dueAt: number][], room: number): void {
    const { clock, timers } = this.context;
    const inUse = ({ held, usedAt }: Computer): boolean => held || clock.now() - usedAt < timers.saveIntervalMs;
    due.sort(([a, aDueAt], [b, bDueAt]) => Number(inUse(b)) - Number(inUse(a)) || aDueAt - bDueAt);
    for (const [at, [computer]] of due.entries()) {
      if (at >= room - (inUse(computer) ? 0 : LIMITS.savesPerNode / 2)) return;
      this.save(computer);
    }
  }

  /** An environment that is being built may still have secrets on its disk. */
  private isKept(computer: Computer): boolean {
    const { state, purpose } = computer.row;
    if (state === ComputerState.STARTING || state === ComputerState.DISCARDED || purpose === 'transfer') return false;
    if (purpose === 'checkpoints') return computer.checkpoints.size > 0;
    return !purpose || this.parts.environments.needOf(computer) === 'wanted';
  }

  private waitOf({ row, away }: Computer): ReturnType<typeof saveWait> {
    const { timers } = this.context;
    if (!away) return saveWait(row, timers);
    return row.saved && progressOf(row).edits > coveredOf(row).edits ? savePace(timers) : undefined;
  }

  private isUnused(computer: Computer): boolean {
    const { clock, timers } = this.context;
    const { row, node } = computer;
    if (row.state !== ComputerState.STOPPED || row.purpose === 'environment' || computer.away) return false;
    const afterMs = node.capacity.poolShort
      ? Math.min(timers.idleTimeoutMs, timers.archiveAfterMs)
      : timers.archiveAfterMs;
    return computer.free && clock.now() - computer.usedAt >= afterMs && isSaved(row);
  }

  private save(computer: Computer): void {
    const unless = (): boolean => {
      const now = this.context.clock.monotonic();
      return !!computer.move || now < (computer.saves.dueAt(this.waitOf(computer), now) ?? Infinity);
    };
    // The saver has logged a failure, and knows when to try again.
    this.track(
      computer,
      false,
      this.saver.save(computer, unless).catch(() => undefined),
    );
  }

  private archive(computer: Computer): void {
    const archiving = archive(this.parts.workers, this.saver, computer, () => this.isUnused(computer));
    this.track(
      computer,
      true,
      archiving.catch((error: unknown) => {
        const { clock, timers } = this.context;
        computer.saves.failed(computer.saves.problem, clock.monotonic(), timers.saveIntervalMs);
        if (!hasReason(error, 'COMPUTER_DISCARDED', 'STORE_UNAVAILABLE', 'UNAVAILABLE'))
          this.context.log.warn({ computerId: computer.row.id, err: error }, 'a computer could not be archived');
      }),
    );
  }

  private track(computer: Computer, archiving: boolean, work: Promise<unknown>): void {
    const done = work.finally(() => this.underWay.delete(computer));
    this.underWay.set(computer, { node: computer.node, archiving, done });
  }

  /** An outage is the subject of its two events, and outlasts a coordinator. */
  private async announceOutage(): Promise<void> {
    const { store, log } = this.context;
    const [outage, { problem }] = [await store.value<string>(OUTAGE), this];
    if (!!outage === !!problem || this.stopping.signal.aborted) return;
    const [id, type] = [
      outage || `o${randomBytes(8).toString('hex')}`,
      problem ? 'store.failing' : 'store.working',
    ] as const;
    const data = { store: this.view(), sequence: problem ? 1 : 2 };
    await announce(this.context, type, { id }, data, { value: [OUTAGE, problem ? id : ''] });
    if (problem) log.warn({ reason: problem }, 'the object store cannot be used, so saves wait');
    else log.info('the object store works again');
  }
}
