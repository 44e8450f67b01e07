import { Semaphore } from 'async-mutex';
import { ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason, messageOf } from '../../shared/errors.js';
import { markBefore } from '../../shared/history.js';
import { LIMITS } from '../../shared/limits.js';
import { Locks } from '../locks.js';
import type { Node } from '../nodes/node.js';
import type { ObjectStore } from '../saves/object-store.js';
import { coveredOf, coversOf, progressOf } from '../saves/progress.js';
import { writeRecord } from '../saves/records.js';
import { changeOfUses, namesOf, trimmed } from '../saves/shelf.js';
import { Uploads } from '../saves/uploads.js';
import type { ComputerRow, EnvironmentRow, Saved, UseRow } from '../store/rows.js';
import { savePace } from '../timers.js';
import type { Computer } from './computer.js';
import type { Fleet } from './fleet.js';
import { discardedError } from './registry.js';
import type { Run } from './worker.js';

/** `work`: its finished work at least. `disk`: its disk as it is. `everything`: that, and all its checkpoints. */
type Scope = 'work' | 'disk' | 'everything';

/** One try. `releases` give up what it holds in the store. */
interface Attempt extends Begun {
  scope: Scope;
  signal: AbortSignal;
  releases: (() => void)[];
}

/** A computer as it was when a save began. */
interface Begun {
  row: ComputerRow;
  covers: Saved['covers'];
  at: number;
  away: boolean;
  inTurn: boolean;
  /** The checkpoint to save in place of its disk, and when that was taken. */
  checkpoint?: { mark: number; at: number };
}

/**
 * Saves computers in the object store. It has a computer's worker only for a moment before and after. The node writes
 * new objects, the coordinator a record that names them, and one commit then makes that the saved state. So whatever
 * dies, the last state that was announced stays whole.
 */
export class Saver {
  /** For the record of a computer that holds an environment. */
  environmentOf: (row: ComputerRow) => EnvironmentRow | undefined = () => undefined;
  private readonly locks = new Locks();
  private readonly slots = new WeakMap<Node, Semaphore>();
  private readonly stopping = new AbortController();
  private readonly uploads: Uploads;

  constructor(
    private readonly fleet: Fleet,
    readonly objects: ObjectStore,
    private readonly run: Run,
  ) {
    this.uploads = new Uploads(fleet.context.clock, objects);
  }

  stop(): void {
    this.stopping.abort();
  }

  /**
   * Of one that is away, it only brings the record up to date. `unless` is asked once earlier saves are over, which may
   * have done the work.
   */
  save(computer: Computer, unless?: () => boolean): Promise<void> {
    return this.undisturbed(computer, async () => {
      if (unless?.()) return;
      await this.awaitOrigin(computer);
      await this.inSlot(computer, 'work');
    });
  }

  /** Saves its disk as it is, even in the middle of a turn. */
  saveNow(computer: Computer): Promise<void> {
    return this.undisturbed(computer, async () => {
      await this.awaitOrigin(computer);
      await this.inSlot(computer, 'disk');
    });
  }

  /** Saves its automatic checkpoints too, which stay until the work is done. */
  saveForMove<T>(computer: Computer, work: (saved: Saved) => Promise<T>): Promise<T> {
    return this.undisturbed(computer, async () => {
      // Callers may be waiting for the move, and a node has few moves at once.
      await this.attempt(computer, 'everything');
      const { saved } = computer.row;
      if (!saved || computer.away) throw new CasuloError('UNAVAILABLE', 'The computer left its node during the move.');
      return work(saved);
    });
  }

  /** What it has saved stays as it is during the work, unless it is discarded. */
  undisturbed<T>(computer: Computer, work: () => Promise<T>): Promise<T> {
    return this.locks.exclusive(computer.row.id, work);
  }

  private inSlot(computer: Computer, scope: Scope): Promise<void> {
    const slots = this.slots.get(computer.node) ?? new Semaphore(LIMITS.savesPerNode);
    this.slots.set(computer.node, slots);
    return slots.runExclusive(() => this.attempt(computer, scope));
  }

  /** A first save sends far less if what the computer was made from is there. */
  private async awaitOrigin(computer: Computer): Promise<void> {
    const origin = this.originOf(computer);
    if (!origin) return;
    const unless = (): boolean => !!origin.row.saved || origin.row.purpose !== 'environment';
    await this.save(origin, unless).catch(() => undefined);
  }

  /** The node gets its keys, so it must be on that node too, or be a copy of the same environment. */
  private originOf({ row, node }: Computer): Computer | undefined {
    const origin = row.saved ? undefined : this.fleet.registry.find(row.originId ?? '');
    const known = origin?.node === node || (row.buildId && row.buildId === origin?.row.buildId);
    return known && !origin?.discarded ? origin : undefined;
  }

  private async attempt(computer: Computer, scope: Scope): Promise<void> {
    this.objects.requireWorking();
    const { clock, timers, log, tallySave } = this.fleet.context;
    const { saves } = computer;
    const beganAt = clock.monotonic();
    const releases: Attempt['releases'] = [];
    const over = new AbortController();
    void computer.changed.until(() => computer.discarded, over.signal).then(() => over.abort());
    try {
      const signal = AbortSignal.any([over.signal, this.stopping.signal]);
      const attempt = { ...(await this.begin(computer, scope)), scope, signal, releases };
      const sentBytes = await (attempt.away ? this.trim(computer, attempt) : this.upload(computer, attempt));
      saves.succeeded(beganAt);
      tallySave?.('saved', sentBytes);
    } catch (error) {
      if (!this.stopping.signal.aborted && releases.length > 0 && !hasReason(error, 'UNSUPPORTED'))
        await this.objects.sweepLeftovers(this.objects.layout.computer(computer.row.id), clock.now());
      // Its node lacks it, as after a restored backup. Otherwise that would show only at its next use.
      if (hasReason(error, 'COMPUTER_DISCARDED'))
        await this.run(computer, (worker) => worker.orLater(worker.refresh()));
      if (computer.discarded) throw discardedError(computer.row);
      const message = messageOf(error);
      if (message !== saves.problem?.message)
        log.warn({ computerId: computer.row.id, reason: message }, 'a save failed');
      computer.stir();
      saves.failed(
        { message, ofStore: hasReason(error, 'STORE_UNAVAILABLE') },
        clock.monotonic(),
        timers.saveIntervalMs,
      );
      tallySave?.('failed', 0);
      throw error;
    } finally {
      saves.covers = undefined;
      over.abort();
      for (const release of releases) release();
    }
  }

  private begin(computer: Computer, scope: Scope): Promise<Begun> {
    return this.run(computer, async (worker) => {
      if (!computer.away) await worker.releaseTurns();
      const { row, turns, discarded } = computer;
      if (discarded) throw discardedError(row);
      const [progress, covered] = [progressOf(row), coveredOf(row)];
      const [open] = turns.size === 1 ? turns.values() : [];
      // The next turn has begun. Its first checkpoint has all that is to be saved, and no half of its own work.
      const betweenTurns = scope === 'work' && progress.ended > covered.ended && progress.changes === covered.changes;
      const turn = betweenTurns && row.state === ComputerState.RUNNING ? open?.row : undefined;
      const covers = computer.away ? { ...covered, edits: progress.edits } : coversOf(row);
      computer.saves.covers = covers;
      const checkpoint = turn?.number ? { mark: markBefore(turn.number), at: turn.beganAt } : undefined;
      return {
        row,
        covers,
        checkpoint,
        away: computer.away,
        inTurn: turns.size > 0,
        at: this.fleet.context.clock.now(),
      };
    });
  }

  /** Returns the bytes sent. */
  private async upload(computer: Computer, begun: Attempt): Promise<number> {
    const [{ signal, releases }, everything] = [begun, begun.scope === 'everything'];
    const { nodes } = this.fleet;
    const { node } = computer;
    const link = await nodes.reach(node);
    if (!node.capacity.saves)
      throw new CasuloError('UNSUPPORTED', `The node ${node.id} runs a node agent from before saving. Upgrade it.`);
    const source = this.originOf(computer) ?? computer;
    const sourceShelf = source.row.saved?.shelf;
    const borrowed = await this.objects.borrow(source.row.id);
    releases.push(borrowed.release);
    const names = sourceShelf ? namesOf(sourceShelf).slice(source === computer ? 0 : -1) : [];
    const known = names.filter((name) => borrowed.uses.some((use) => use.name === name));
    const mark = begun.checkpoint?.mark ?? 0;
    const { shelf, uses, sentBytes } = await this.uploads.upload(link, {
      job: {
        computerId: begun.row.id,
        knownComputerId: source.row.id,
        pins: [...computer.checkpoints.keys()],
        mark,
        everything,
      },
      known: known.map((name) => ({ name, uses: borrowed.uses.filter((use) => use.name === name) })),
      hold: (name) => releases.push(this.objects.holds.take([name])),
      signal,
    });
    const head = shelf.history.snapshots.at(-1);
    const asCheckpoint = head && head.firstMark <= mark && mark <= head.lastMark && mark > 0;
    const at = asCheckpoint ? (begun.checkpoint?.at ?? begun.at) : begun.at;
    const [before, midTurn] = [begun.row.saved, begun.inTurn && !asCheckpoint];
    // A computer that runs and writes nothing is not announced again and again.
    const same = before && !everything && String(namesOf(before.shelf)) === String(namesOf(shelf));
    if (!same || !sameCovers(before.covers, begun.covers))
      await this.commit(computer, begun, { shelf, at, midTurn }, uses);
    return sentBytes;
  }

  private async trim(computer: Computer, begun: Attempt): Promise<number> {
    const { saved, id } = begun.row;
    if (!saved) throw new CasuloError('NODE_UNAVAILABLE', "The computer's node is away, so it cannot be saved.");
    const shelf = trimmed(saved.shelf, [...computer.checkpoints.keys()]);
    const uses = (await this.fleet.context.store.uses.of(id)).filter(({ name }) => namesOf(shelf).includes(name));
    await this.commit(computer, begun, { ...saved, shelf }, uses);
    return 0;
  }

  private async commit(
    computer: Computer,
    begun: Attempt,
    files: Omit<Saved, 'covers' | 'record'>,
    uses: UseRow[],
  ): Promise<void> {
    const { context, agents } = this.fleet;
    const { id, copyId, saved: before } = begun.row;
    // By the clock too, so that a record whose write was given up, and lands late, is never the newest.
    const record = Math.max(Math.floor(context.clock.now()), (before?.record ?? 0) + 1, computer.saves.lastRecord + 1);
    computer.saves.lastRecord = record;
    const saved = { ...files, covers: begun.covers, record };
    const requireSame = (): void => {
      if (computer.discarded || computer.row.copyId !== copyId || computer.row.saved !== before)
        throw new CasuloError('UNAVAILABLE', 'The computer left its node while it was being saved.');
    };
    requireSame();
    begun.releases.push(this.objects.holds.take([this.objects.layout.record(id, record)]));
    await context.store.confirm();
    await writeRecord(this.objects, {
      computer: { ...computer.current, saved },
      checkpoints: [...computer.checkpoints.values()],
      uses,
      tenant: computer.tenant.row,
      agent: agents.find(begun.row) && agents.get(begun.row),
      node: computer.node.listed ? computer.node.row : undefined,
      environment: this.environmentOf(computer.row),
    });
    await this.run(computer, async (worker) => {
      requireSame();
      const had = await context.store.uses.of(id);
      await worker.change((change) => {
        const dueAt = change.at + savePace(context.timers).gapMs;
        change.saved(saved, changeOfUses(had, uses, this.objects.layout.computer(id), dueAt), begun.at);
      });
    });
  }
}

function sameCovers(a: Saved['covers'], b: Saved['covers']): boolean {
  return a.ended === b.ended && a.changes === b.changes && a.edits === b.edits && a.sequence === b.sequence;
}
