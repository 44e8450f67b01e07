import { randomBytes } from 'node:crypto';
import { Admission, ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason, messageOf } from '../../shared/errors.js';
import { Part, type ReceiveRequest } from '../../shared/node-protocol.js';
import { Locks } from '../locks.js';
import type { Node, NodeLink } from '../nodes/node.js';
import { requireStore } from '../saves/object-store.js';
import { retrievedShelf } from '../saves/shelf.js';
import type { ComputerRow, Move, Saved } from '../store/rows.js';
import { requireRecoverable } from './absence.js';
import type { Computer } from './computer.js';
import { discardedError } from './registry.js';
import type { Fleet, Writer } from './fleet.js';
import type { Loader } from './loader.js';
import type { Saver } from './saver.js';
import type { Run } from './worker.js';

/** A node writes a whole image to disk before it sends a byte, and again after the last. */
const STALL_MS = 15 * 60_000;

const changed = (): CasuloError =>
  new CasuloError('UNAVAILABLE', 'The computer or its new node changed during the move. Try again.');

/** How a move gets files from one node to another. `images` returns the key of the disk's. */
interface Way {
  images(from: NodeLink, to: NodeLink): Promise<string>;
  files(from: NodeLink, to: NodeLink, copyId: string): Promise<void>;
}

/** What a move needs of an object store. */
export interface Shelving {
  saver: Saver;
  loader: Loader;
}

/**
 * Carries out the moves that workers have stored. It has the computer's worker only for a moment before the copy and a
 * moment after it. The database names every copy before it is made, and one commit switches from the old to the checked
 * new one. So whatever dies, one whole copy serves, and the others are deleted in time.
 */
export class Mover {
  private readonly underWay = new Map<Computer, Promise<Error | undefined>>();
  private readonly imageLocks = new Locks();

  constructor(
    private readonly fleet: Fleet,
    private readonly run: Run,
    private readonly shelving?: Shelving,
  ) {}

  /** Resolves once the computer's move is over, with the error if it failed. One that a restart cut short begins again. */
  async finish(computer: Computer): Promise<Error | undefined> {
    const { move } = computer.row;
    if (move && !this.underWay.has(computer)) {
      const outcome = this.attempt(computer, move).finally(() => this.underWay.delete(computer));
      this.underWay.set(computer, outcome);
    }
    return this.underWay.get(computer);
  }

  private async attempt(computer: Computer, move: Move): Promise<Error | undefined> {
    const { clock, log } = this.fleet.context;
    const [source, target] = [computer.node, this.fleet.nodes.get(move.nodeId)];
    const fields = { computerId: computer.row.id, from: source.id, to: target.id };
    // A discard ends the move.
    const over = new AbortController();
    void computer.changed.until(() => !computer.row.move, over.signal).then(() => over.abort());
    // So does the return of a node that was lost.
    if (move.retrieval && source.row.lost)
      void this.fleet.nodes.changed.until(() => !source.row.lost, over.signal).then(() => over.abort());
    try {
      await (move.retrieval ? this.retrieve(computer, target, over.signal) : this.carry(computer, target, over.signal));
      computer.moveRetry.succeeded();
      source.problem = '';
      return void log.info(fields, 'computer moved');
    } catch (error) {
      if (computer.discarded) return undefined;
      if (move.retrieval && !computer.away) {
        await this.run(computer, (worker) => worker.change((change) => change.moveCutShort()));
        return undefined;
      }
      computer.moveRetry.failed(target, clock.monotonic());
      source.problem = `The computer ${computer.row.id} did not move to ${target.id}: ${messageOf(error)}`;
      log.warn({ ...fields, err: error }, 'a move failed');
      await this.run(computer, (worker) => worker.change((change) => change.moveCutShort()));
      return error as Error;
    } finally {
      over.abort();
    }
  }

  /** Through the object store if that has most of its files already, and otherwise from node to node. */
  private async carry(computer: Computer, target: Node, signal: AbortSignal): Promise<void> {
    // A turn that waits for the move must not depend on the store.
    const shelving = computer.row.move?.runSize ? undefined : this.shelving;
    if (
      shelving?.saver.objects.working &&
      computer.row.saved &&
      computer.node.capacity.saves &&
      target.capacity.saves
    ) {
      try {
        return await this.carryBy(this.throughStore(shelving, computer, target, signal), computer, target, signal);
      } catch (error) {
        if (!hasReason(error, 'STORE_UNAVAILABLE', 'SAVE_DAMAGED', 'DISK_FULL')) throw error;
        this.fleet.context.log.warn(
          { computerId: computer.row.id, err: error },
          'a move does without the object store',
        );
      }
    }
    await this.carryBy(this.direct(computer, target, signal), computer, target, signal);
  }

  private async carryBy(way: Way, computer: Computer, target: Node, signal: AbortSignal): Promise<void> {
    const { nodes } = this.fleet;
    const [from, to] = [await nodes.reach(computer.node), await nodes.reach(target)];
    await this.beginAgain(computer);
    const restoreId = computer.row.restores?.at(-1)?.id;
    // The image goes first, while the computer still has its processes.
    const imageKey = await way.images(from, to);

    const copyId = newCopyId();
    const sealed = await this.run(computer, async (worker) => {
      await worker.seal();
      // A restore whose answer was lost may have given it another image.
      if (computer.row.restores?.at(-1)?.id !== restoreId) throw changed();
      return nameCopy(worker, copyId);
    });
    await expectCopy(to, sealed, copyId, imageKey, signal);
    if (computer.turns.size > 0) await copyTurnCommands(from, to, sealed.id, copyId);
    await way.files(from, to, copyId);

    await this.run(computer, async (worker) => {
      // A Start that was given up on earlier may have landed since, and changed the files.
      await worker.refresh();
      const welcome = !target.row.lost && (target.admission === Admission.OPEN || computer.row.purpose === 'transfer');
      if (computer.row.state !== ComputerState.STOPPED || computer.row.factSequence !== sealed.factSequence || !welcome)
        throw changed();
      await worker.change((change) => change.moved({ nodeId: target.id, copyId }));
    });
  }

  private direct(computer: Computer, target: Node, signal: AbortSignal): Way {
    const computerId = computer.row.id;
    return {
      images: async (from, to) => {
        const order = this.fleet.nodes.nextOrder();
        const { imageKey, otherImageKeys } = await from.moves.nameImage({ computerId, order }, { signal });
        for (const key of [imageKey, ...otherImageKeys]) {
          await this.imageLocks.exclusive(`${target.id} ${key}`, async () => {
            if (!(await to.moves.findImage({ imageKey: key })).found)
              await this.copy(from, to, { computerId, part: Part.IMAGE, imageKey: key }, signal);
          });
        }
        return imageKey;
      },
      files: async (from, to, copyId) => {
        const parts = [Part.FILES, ...(computer.node.capacity.ownDisks ? [Part.SNAPSHOTS] : []), Part.CHECK];
        for (const part of parts) await this.copy(from, to, { computerId, part, copyId }, signal);
      },
    };
  }

  /** Its node sends only what is not saved yet: its latest changes, and what its automatic checkpoints add. */
  private throughStore({ saver, loader }: Shelving, computer: Computer, target: Node, signal: AbortSignal): Way {
    const saveAll = (to: NodeLink, then?: (saved: Saved) => Promise<void>): Promise<Saved> =>
      saver.saveForMove(computer, async (saved) => {
        await loader.loadImages(computer, target, to, saved.shelf, signal);
        await then?.(saved);
        return saved;
      });
    return {
      images: async (_, to) => imageKeyOf((await saveAll(to)).shelf),
      files: async (_, to, copyId) =>
        void (await saveAll(to, ({ shelf }) => loader.loadFiles(computer, to, copyId, shelf, signal))),
    };
  }

  /** From the object store alone. Until the last commit, a lost node that returns still has the computer. */
  private retrieve(computer: Computer, target: Node, signal: AbortSignal): Promise<void> {
    const { saver, loader } = requireStore(this.shelving);
    const work = async (): Promise<void> => {
      const to = await this.fleet.nodes.reach(target);
      await this.beginAgain(computer);
      const { row } = computer;
      const [{ saved }, retrieval, archived] = [row, row.move?.retrieval, row.state === ComputerState.ARCHIVED];
      if (!saved || !retrieval) throw changed();
      if (!archived) requireRecoverable(this.fleet, computer, retrieval);
      const shelf = retrievedShelf(row, saved, [...computer.checkpoints.keys()], archived);
      await loader.loadImages(computer, target, to, shelf, signal);
      const copy = { nodeId: target.id, copyId: newCopyId() };
      const named = await this.run(computer, (worker) => nameCopy(worker, copy.copyId));
      await expectCopy(to, named, copy.copyId, imageKeyOf(shelf), signal);
      await loader.loadFiles(computer, to, copy.copyId, shelf, signal);
      await this.run(computer, async (worker) => {
        const same = computer.row.move?.copyId === copy.copyId && computer.row.factSequence === named.factSequence;
        if (!same || target.row.lost || target.admission !== Admission.OPEN) throw changed();
        if (!archived) requireRecoverable(this.fleet, computer, retrieval);
        await worker.change((change) => (archived ? change.retrieved(copy) : change.recovered(saved, copy)));
      });
    };
    return loader
      .paced(computer, target, () => saver.undisturbed(computer, work))
      .catch(async (error: unknown) => {
        if (!hasReason(error, 'SAVE_DAMAGED')) throw error;
        // In a folder that is not mounted, everything is missing.
        await saver.objects.probe();
        saver.objects.requireWorking();
        const advice =
          'Put it back from a copy of the store, or give up the files by beginning a turn with "clean" (--clean).';
        throw new CasuloError('SAVE_DAMAGED', `${error.message} ${advice}`);
      });
  }

  private beginAgain(computer: Computer): Promise<void> {
    return this.run(computer, async (worker) => {
      await worker.change((change) => change.moveCutShort({ again: true }));
      await worker.dropSpares();
    });
  }

  private async copy(from: NodeLink, to: NodeLink, first: Partial<ReceiveRequest>, ended: AbortSignal): Promise<void> {
    const { clock } = this.fleet.context;
    const over = new AbortController();
    const signal = AbortSignal.any([over.signal, ended]);
    let progressAt = clock.monotonic();
    const stopWatching = clock.every(STALL_MS / 10, () => clock.monotonic() - progressAt > STALL_MS && over.abort());
    async function* messages(): AsyncGenerator<Partial<ReceiveRequest>> {
      yield first;
      const { computerId, part, imageKey } = first;
      for await (const message of from.moves.send({ computerId, part, imageKey }, { signal })) {
        progressAt = clock.monotonic();
        yield message;
      }
      yield { last: true };
    }
    try {
      await to.moves.receive(messages(), { signal });
    } catch (error) {
      if (!over.signal.aborted) throw error;
      throw new CasuloError('MOVE_FAILED', `The copy stood still for ${STALL_MS / 60_000} minutes.`);
    } finally {
      stopWatching();
      over.abort();
    }
  }
}

const newCopyId = (): string => randomBytes(6).toString('hex');

const imageKeyOf = ({ history }: Saved['shelf']): string => history.snapshots.at(-1)?.image ?? '';

/** Before the copy is made. Returns the row that has its name. */
async function nameCopy(worker: Writer, copyId: string): Promise<ComputerRow> {
  const { computer } = worker;
  const { move } = computer.row;
  if (!move) throw computer.discarded ? discardedError(computer.row) : changed();
  await worker.change((change) => change.update({ move: { ...move, copyId } }));
  return computer.row;
}

async function expectCopy(
  to: NodeLink,
  row: ComputerRow,
  copyId: string,
  imageKey: string,
  signal: AbortSignal,
): Promise<void> {
  const { id: computerId, size, boot, factSequence: sequence, runningSeconds, cpuSeconds } = row;
  await to.moves.expect({ computerId, copyId, imageKey, size, boot, sequence, runningSeconds, cpuSeconds }, { signal });
}

async function copyTurnCommands(from: NodeLink, to: NodeLink, computerId: string, copyId: string): Promise<void> {
  try {
    for (let after = 0; ;) {
      const { records, last } = await from.moves.listTurnCommands({ computerId, after });
      if (records.length === 0) return;
      await to.moves.addTurnCommands({ computerId, copyId, records });
      after = last;
    }
  } catch (error) {
    // An older node agent keeps no such list, and must still be drained.
    if (!hasReason(error, 'UNSUPPORTED')) throw error;
  }
}
