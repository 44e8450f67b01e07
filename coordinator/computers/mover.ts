import { randomBytes } from 'node:crypto';
import { Admission, ComputerState } from '../../shared/api.js';
import { CasuloError, hasReason, messageOf } from '../../shared/errors.js';
import { Part, type ReceiveRequest } from '../../shared/node-protocol.js';
import { Locks } from '../locks.js';
import type { Node, NodeLink } from '../nodes/node.js';
import type { Move } from '../store/rows.js';
import type { Computer } from './computer.js';
import { discardedError } from './registry.js';
import type { Fleet, Worker } from './worker.js';

/** A node writes a whole image to disk before it sends a byte, and again after the last. */
const STALL_MS = 15 * 60_000;

const changed = (): CasuloError =>
  new CasuloError('UNAVAILABLE', 'The computer or its new node changed during the move. Try again.');

type Run = <T>(computer: Computer, job: (worker: Worker) => Promise<T>) => Promise<T>;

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
    try {
      await this.carry(computer, target, over.signal);
      computer.moveRetry.succeeded();
      source.problem = '';
      return void log.info(fields, 'computer moved');
    } catch (error) {
      if (computer.discarded) return undefined;
      computer.moveRetry.failed(target, clock.monotonic());
      source.problem = `The computer ${computer.row.id} did not move to ${target.id}: ${messageOf(error)}`;
      log.warn({ ...fields, err: error }, 'a move failed');
      await this.run(computer, (worker) => worker.change((change) => change.moveCutShort()));
      return error as Error;
    } finally {
      over.abort();
    }
  }

  private async carry(computer: Computer, target: Node, signal: AbortSignal): Promise<void> {
    const { nodes } = this.fleet;
    const computerId = computer.row.id;
    const [from, to] = [await nodes.reach(computer.node), await nodes.reach(target)];
    const copy = (first: Partial<ReceiveRequest>): Promise<void> =>
      this.copy(from, to, { ...first, computerId }, signal);
    await this.run(computer, async (worker) => {
      await worker.change((change) => change.moveCutShort({ again: true }));
      await worker.dropSpares();
    });
    const restoreId = computer.row.restores?.at(-1)?.id;
    // The image goes first, while the computer still has its processes.
    const { imageKey, otherImageKeys } = await from.moves.nameImage({ computerId }, { signal });
    for (const key of [imageKey, ...otherImageKeys]) {
      await this.imageLocks.exclusive(`${target.id} ${key}`, async () => {
        if (!(await to.moves.findImage({ imageKey: key })).found) await copy({ part: Part.IMAGE, imageKey: key });
      });
    }

    const copyId = randomBytes(6).toString('hex');
    const sealed = await this.run(computer, async (worker) => {
      await worker.seal();
      // A restore whose answer was lost may have given it another image.
      if (computer.row.restores?.at(-1)?.id !== restoreId) throw changed();
      const { move } = computer.row;
      if (!move) throw discardedError(computer.row);
      await worker.change((change) => change.update({ move: { ...move, copyId } }));
      return computer.row;
    });
    const { size, boot, factSequence: sequence, runningSeconds, cpuSeconds } = sealed;
    await to.moves.expect(
      { computerId, copyId, imageKey, size, boot, sequence, runningSeconds, cpuSeconds },
      { signal },
    );
    if (computer.turns.size > 0) await copyTurnCommands(from, to, computerId, copyId);
    await copy({ part: Part.FILES, copyId });
    if (computer.node.capacity.ownDisks) await copy({ part: Part.SNAPSHOTS, copyId });
    await copy({ part: Part.CHECK, copyId });

    await this.run(computer, async (worker) => {
      // A Start that was given up on earlier may have landed since, and changed the files.
      await worker.refresh();
      const welcome = !target.row.lost && (target.admission === Admission.OPEN || computer.row.purpose === 'transfer');
      if (computer.row.state !== ComputerState.STOPPED || computer.row.factSequence !== sequence || !welcome)
        throw changed();
      await worker.change((change) => change.moved({ nodeId: target.id, copyId }));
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
