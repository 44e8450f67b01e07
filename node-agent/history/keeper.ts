import { isDeepStrictEqual } from 'node:util';
import { Mutex } from 'async-mutex';
import { Condition } from '../../shared/condition.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { goneError, type Key, markAfter, markBefore, snapshotAt, whyGone } from '../../shared/history.js';
import { type Beginning, History, Loss, Snapshot } from '../../shared/node-protocol.js';
import { hostDiskFull } from '../disks/watch.js';
import type { Host } from '../host.js';
import type { Cursor, Journal } from '../journal.js';
import type { DiskRef } from '../snapshots/snapshots.js';
import { overCount, without, withTombstones } from './retention.js';
import { isSavePin } from './shelf.js';
import { SpaceWatch } from './space.js';

const NO_TURN: Cursor = { mark: 0, done: 0, group: '', endedGroup: '' };

/** What a snapshot is wanted for, beside the marks that are due. */
type Purpose = Partial<Pick<Snapshot, 'pins' | 'restoreId'>>;

/**
 * Takes and drops one computer's snapshots, and alone writes its history. It works beside the computer's worker, so that
 * no caller waits for a snapshot, except through `writable`. The worker alone asks for snapshots, and waits until it is
 * `settled` before it starts, stops or freezes the computer.
 */
export class Keeper {
  private readonly id: string;
  private readonly queue = new Mutex();
  private readonly changed = new Condition();
  private loaded?: History;
  /** The snapshot that is being taken already has all that it will have. */
  private held = false;
  private flushedMark = 0;
  private readonly space: SpaceWatch;
  private closed = false;

  constructor(
    private readonly host: Host,
    private readonly journal: Journal,
    /** The container's first process, or 0 while the computer is stopped. */
    private readonly pid: () => number,
  ) {
    this.id = journal.record.id;
    this.space = new SpaceWatch(host, this.id, {
      history: () => this.history,
      // It must not touch a disk that may be frozen.
      written: async () => this.queue.isLocked() || this.mayDiffer(),
      drop: (over) => this.later(() => this.store(without(this.history, over, Loss.SPACE, host.clock.now()))),
    });
  }

  /** The number of the turn that has begun and not ended, or 0. */
  get openTurn(): number {
    return this.cursor.mark % 2 === 0 ? this.cursor.mark / 2 : 0;
  }

  /** It may lack the snapshots that are under way, unless it is `settled`. */
  get history(): History {
    if (!this.loaded) {
      const stored = this.host.snapshots.load(this.id) ?? History.fromPartial({});
      const { newest } = this.cursor;
      const snapshots = stored.snapshots.map((each) =>
        each.id === newest?.id && newest.lastMark > each.lastMark ? { ...each, ...newest } : each,
      );
      this.loaded = { ...stored, snapshots };
    }
    return this.loaded;
  }

  private get cursor(): Cursor {
    return this.journal.record.cursor ?? NO_TURN;
  }

  /** Resolves once the work so far is done. */
  settled(): Promise<void> {
    return this.queue.runExclusive(() => undefined);
  }

  /** Call it before the computer's files are deleted, or the node agent stops. */
  close(): Promise<void> {
    this.closed = true;
    this.changed.notify();
    return this.settled();
  }

  /** Resolves once a write can no longer get into a checkpoint that is due. */
  async writable(): Promise<void> {
    const covered = (): number => (this.held ? (this.cursor.taking?.upTo ?? Infinity) : this.cursor.done);
    while (covered() < this.cursor.mark && !this.closed) await this.changed.next();
    const { taking, mark } = this.cursor;
    // The marks that come after this write must have it, so they cannot share that snapshot.
    if (taking && taking.upTo === undefined) this.note({ taking: { ...taking, upTo: mark } });
    if (this.openTurn || mark <= this.flushedMark) return;
    // A power cut must not open the last turn again, which would then count this write as its own.
    this.host.store.flush();
    this.flushedMark = mark;
  }

  beginTurn({ lastTurn, keep, checkpointGroup: group }: Beginning): void {
    const { mark, keep: keptBefore } = this.cursor;
    if (keep === 0 && keptBefore === 0) return;
    this.endTurn(this.openTurn < lastTurn ? lastTurn : this.openTurn);
    const turn = Math.max(Math.floor(mark / 2), lastTurn) + 1;
    // No snapshot may claim the turns that the node knows nothing of.
    if (markBefore(turn) > this.cursor.mark + 1) this.skipTo(markBefore(turn) - 1);
    this.note(keep > 0 ? { keep, group, mark: markBefore(turn) } : { keep });
    this.catchUp();
    if (keep < (keptBefore ?? 1)) this.later(() => this.store(this.history));
  }

  /** The turns up to this number have ended. */
  endTurn(upTo: number): void {
    const { openTurn } = this;
    if (openTurn === 0 || openTurn > upTo) return;
    // After a power cut, the turn that seems open may have ended long ago.
    if (openTurn < upTo) return this.skipTo(markAfter(openTurn));
    this.note({ mark: markAfter(openTurn), endedGroup: this.cursor.group });
    this.catchUp();
  }

  /** Takes the checkpoints that are due. */
  catchUp(): void {
    if (this.cursor.done < this.cursor.mark)
      this.later(async () => this.cursor.done < this.cursor.mark && (await this.capture()));
  }

  /** For a warm computer, so that its first turn finds a snapshot ready. */
  prepare(): Promise<void> {
    return this.queue.runExclusive(() => this.capture());
  }

  /** Call it when the disk changes other than by a running computer's writes, as at a start or a stop. */
  forgetStamp(): void {
    if (this.cursor.stamp !== undefined) this.note({ stamp: undefined });
  }

  /** The computer died while the node agent was down, so its disk may have moved on from the checkpoints that are due. */
  giveUpDue(): void {
    this.later(() => this.lose(Loss.FAILED));
  }

  /** Call it once, before anything else, after the node agent has restarted. */
  recover(): void {
    this.later(async () => {
      const ids = await this.host.snapshots.recover(this.id);
      const { history, cursor } = this;
      const known = Math.max(0, ...[...history.snapshots, ...history.tombstones].map(({ lastMark }) => lastMark));
      const { taking } = cursor;
      // A power cut, or the loss of the node's database, leaves the record behind the history.
      if (known > cursor.done) this.note({ done: known, mark: Math.max(known, cursor.mark), stamp: undefined });
      if (taking && taking.id > history.lastId && ids.includes(taking.id)) await this.add(taking.id, undefined, {});
      else if (ids.length > history.snapshots.length) await this.host.snapshots.save(this.id, history);
      else if (taking) await this.store(history);
      if (taking) this.note({ taking: undefined });
      if (this.pid()) this.space.measureSoon();
    });
  }

  pin(pin: string): Promise<void> {
    return this.queue.runExclusive(async () => {
      if (snapshotAt(this.history, { pin })) return;
      const named = this.history.snapshots.filter(({ pins }) => !pins.every(isSavePin)).map(({ id }) => id);
      if (
        !isSavePin(pin) &&
        (await this.host.snapshots.countFitting(this.id, named, { urgent: true })) < named.length
      ) {
        throw new CasuloError(
          'LIMIT_EXCEEDED',
          "The computer's named checkpoints hold more than its disk allowance of files that it no longer has. Delete some of them, or raise the allowance.",
        );
      }
      await this.capture({ pins: [pin] });
    });
  }

  /** Ends the open turn, and keeps the stopped disk that a restore is about to replace. */
  async keepReplaced(restoreId: string): Promise<void> {
    const had = [...this.history.snapshots, ...this.history.tombstones].some((each) => each.restoreId === restoreId);
    if (had) return;
    if (this.openTurn) this.note({ mark: markAfter(this.openTurn), endedGroup: this.cursor.group });
    await this.queue.runExclusive(() => this.capture({ restoreId }));
  }

  drop(pins: string[], automatic: boolean): Promise<void> {
    return this.queue.runExclusive(() => {
      const snapshots = this.history.snapshots.map((each) => ({
        ...each,
        pins: each.pins.filter((pin) => !pins.includes(pin)),
      }));
      // The newest would otherwise stay, for the next turn to find.
      const unused = snapshots.filter((each) => automatic || (!each.firstMark && !each.restoreId));
      return this.store(without({ ...this.history, snapshots }, unused, Loss.REQUESTED, this.host.clock.now()));
    });
  }

  /** Gives each snapshot the pins that the function returns, and drops those that nothing else keeps. */
  repin(pinsOf: (snapshot: Snapshot, history: History) => string[]): Promise<History> {
    return this.queue.runExclusive(async () => {
      const { history } = this;
      const snapshots = history.snapshots.map((each) => ({ ...each, pins: pinsOf(each, history) }));
      if (this.closed || isDeepStrictEqual(snapshots, history.snapshots)) return history;
      const unused = snapshots.slice(0, -1).filter((each) => !each.firstMark && !each.restoreId);
      await this.store(without({ ...history, snapshots }, unused, Loss.COUNT, this.host.clock.now()));
      return this.history;
    });
  }

  async find(key: Key): Promise<DiskRef> {
    if (!snapshotAt(this.history, key)) await this.settled();
    const snapshot = snapshotAt(this.history, key);
    if (!snapshot) throw goneError(whyGone(this.history, key));
    return { computerId: this.id, id: snapshot.id, image: snapshot.image };
  }

  /** Takes over snapshots that have been put in its folder, and with a move the place where their turns stand. */
  adopt(history: History, cursor?: Pick<Cursor, 'mark' | 'keep' | 'group'>): Promise<void> {
    return this.queue.runExclusive(() => {
      if (cursor) this.note({ mark: cursor.mark, done: cursor.mark, keep: cursor.keep, group: cursor.group });
      return this.store(history);
    });
  }

  tick(now: number, running: boolean): void {
    if (!this.closed) this.space.tick(now, running);
  }

  /** Whether the disk may differ from the newest snapshot. */
  private async mayDiffer(): Promise<boolean> {
    const [{ stamp }, { snapshots, lastId }, pid] = [this.cursor, this.history, this.pid()];
    if (stamp === undefined || snapshots.at(-1)?.id !== lastId) return true;
    return pid > 0 && this.host.snapshots.changedSince(pid, stamp);
  }

  /** Gives the marks that are due, and the purpose, a snapshot of the disk as it is now. It throws only if there is a purpose. */
  private async capture(purpose: Purpose = {}): Promise<void> {
    const { snapshots, disks, log } = this.host;
    const { mark, keep } = this.cursor;
    const [newest, pid] = [this.history.snapshots.at(-1), this.pid()];
    if (keep === 0 && !purpose.pins) return this.lose(Loss.COUNT, purpose.restoreId);
    if (newest && !(await this.mayDiffer())) return this.extend(newest, mark, purpose);
    const id = this.history.lastId + 1;
    let newStamp: string;
    try {
      // A disk that a restore replaces takes no more room as a snapshot than it did.
      if (disks.room().freeBytes === 0 && !purpose.restoreId) throw hostDiskFull();
      // By the time that it is taken, the next turn may have ended too.
      this.note({ taking: { id, group: this.cursor.endedGroup }, stamp: undefined });
      newStamp = await snapshots.take(this.id, id, pid, () => {
        this.held = true;
        this.changed.notify();
      });
    } catch (error) {
      const full = hasReason(error, 'DISK_FULL');
      if (!full) log.warn({ computerId: this.id, err: error }, 'a snapshot could not be taken');
      await this.lose(full ? Loss.POOL_FULL : Loss.FAILED);
      if (purpose.pins || purpose.restoreId) throw error;
      return;
    }
    await this.add(id, newStamp, purpose);
  }

  /** The disk is as it was in the newest snapshot. A turn that writes nothing comes only this way, which does no I/O. */
  private async extend(newest: Snapshot, upTo: number, { pins = [], restoreId = '' }: Purpose): Promise<void> {
    const marks = this.marksUpTo(upTo, newest);
    const extended = { ...newest, ...marks, pins: [...newest.pins, ...pins], restoreId: restoreId || newest.restoreId };
    const history = { ...this.history, snapshots: this.history.snapshots.with(-1, extended) };
    this.loaded = history;
    this.note({ done: Math.max(upTo, this.cursor.done), newest: { id: newest.id, ...marks } });
    if (pins.length > 0 || restoreId) await this.store(history);
  }

  private async add(id: number, stamp: string | undefined, purpose: Purpose): Promise<void> {
    const { history, cursor } = this;
    const upTo = cursor.taking?.upTo ?? cursor.mark;
    const { image } = this.journal.record;
    const snapshot = Snapshot.fromPartial({ id, image, takenAt: this.host.clock.now(), ...purpose });
    this.note({ taking: { id, upTo, group: cursor.taking?.group ?? '' } });
    try {
      const snapshots = [...history.snapshots, { ...snapshot, ...this.marksUpTo(upTo, snapshot) }];
      await this.store({ ...history, snapshots, lastId: id });
    } finally {
      this.held = false;
      this.note({ done: Math.max(upTo, this.cursor.done), taking: undefined, stamp });
    }
    this.space.measureSoon();
  }

  private marksUpTo(upTo: number, { firstMark, lastMark, group }: Snapshot): Omit<Required<Cursor>['newest'], 'id'> {
    const { done, endedGroup, taking } = this.cursor;
    if (upTo <= done) return { firstMark, lastMark, group };
    return firstMark
      ? { firstMark, lastMark: upTo, group }
      : { firstMark: done + 1, lastMark: upTo, group: done % 2 === 0 ? (taking?.group ?? endedGroup) : '' };
  }

  /** Records that the checkpoints which are due will not be taken. */
  private async lose(loss: Loss, restoreId = ''): Promise<void> {
    const { done, mark, taking } = this.cursor;
    const upTo = taking?.upTo ?? mark;
    this.held = false;
    this.note({ done: Math.max(done, upTo), taking: undefined, stamp: undefined });
    if (upTo <= done && !restoreId) return;
    const tombstone = { firstMark: done + 1, lastMark: upTo, restoreId, goneAt: this.host.clock.now(), loss };
    await this.store(withTombstones(this.history, [tombstone]));
  }

  private skipTo(mark: number): void {
    this.note({ mark, done: mark, stamp: this.cursor.mark === 0 ? this.cursor.stamp : undefined });
  }

  /** Saves the history, less what is now past the count. */
  private async store(history: History): Promise<void> {
    const { keep } = this.cursor;
    const over = keep === undefined ? [] : overCount(history, keep);
    if (history.lastId === 0 && history.tombstones.length === 0) return;
    this.loaded = without(history, over, Loss.COUNT, this.host.clock.now());
    const { id = 0, firstMark = 0, lastMark = 0, group = '' } = this.loaded.snapshots.at(-1) ?? {};
    await this.host.snapshots.save(this.id, this.loaded);
    // Not before, since until then only the record has the marks of the turns that wrote nothing.
    this.note({ newest: { id, firstMark, lastMark, group } });
  }

  private later(job: () => Promise<unknown>): void {
    if (this.closed) return;
    this.queue.runExclusive(job).catch((error: unknown) => {
      this.host.log.warn({ computerId: this.id, err: error }, "a computer's history could not be kept");
      // Whatever went wrong, its commands must not wait for ever.
      this.held = false;
      this.skipTo(this.cursor.mark);
    });
  }

  private note(changes: Partial<Cursor>): void {
    this.journal.note({ cursor: { ...this.cursor, ...changes } });
    this.changed.notify();
  }
}
