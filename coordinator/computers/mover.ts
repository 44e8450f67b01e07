import { randomBytes } from 'node:crypto';
import { Admission, Cause, ComputerState } from '../../shared/api.js';
import type { Clock } from '../../shared/clock.js';
import { CasuloError, hasReason, messageOf } from '../../shared/errors.js';
import { Part, type ReceiveRequest } from '../../shared/node-protocol.js';
import { sizeNamed } from '../../shared/sizes.js';
import type { Context } from '../context.js';
import { Locks } from '../locks.js';
import type { Node, NodeLink } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import type { Copy } from '../store/rows.js';
import type { Computer } from './computer.js';
import { discardedError, type Registry } from './registry.js';
import type { Reports } from './reports.js';

/** An engine writes a whole image to disk before it sends a byte, and again after the last. */
const STALL_MS = 15 * 60_000;
const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 5 * 60_000;

/**
 * Takes a computer's files to another node. The database names every copy before it is made, and one commit switches
 * from the old to the checked new one. So whatever dies, one whole copy serves, and the others are deleted in time.
 * The caller of each method holds the lock of the computer's home.
 */
export class Mover {
  private readonly imageLocks = new Locks();

  constructor(
    private readonly context: Context,
    private readonly nodes: Nodes,
    private readonly registry: Registry,
    private readonly reports: Reports,
  ) {}

  /** `forSize`: it is to run on arrival, at this size, so that room is kept for it meanwhile. */
  async move(computer: Computer, target: Node, forSize?: string): Promise<void> {
    const { clock, log } = this.context;
    const source = computer.node;
    // A turn that is beginning takes its place among the busy with it.
    const busy = Number(computer.claims > 0);
    const count = (sign: number): void => {
      computer.moving = sign > 0;
      source.departures += sign;
      target.arrivals += sign;
      target.load.busy += sign * busy;
      if (forSize) target.load.runningBytes += sign * sizeNamed(forSize).memoryBytes;
    };
    count(1);
    try {
      await this.carry(computer, target);
      computer.failedMoves = 0;
      computer.failedTargets = [];
      source.problem = '';
      log.info({ computerId: computer.row.id, from: source.id, to: target.id }, 'computer moved');
    } catch (error) {
      computer.moveAt = clock.monotonic() + Math.min(LONGEST_RETRY_MS, FIRST_RETRY_MS * 2 ** computer.failedMoves++);
      computer.failedTargets = [...computer.failedTargets.filter((node) => node !== target), target];
      source.problem = `The computer ${computer.row.id} did not move to ${target.id}: ${messageOf(error)}`;
      throw error;
    } finally {
      count(-1);
    }
  }

  /** The spare copies that can be dealt with now. */
  droppable({ row }: Computer): Copy[] {
    return (row.spares ?? []).filter(({ nodeId }) => {
      const node = this.nodes.get(nodeId);
      return this.nodes.answering(node) || node.row.removed;
    });
  }

  async dropSpares(computer: Computer): Promise<void> {
    if (this.droppable(computer).length === 0) return;
    // In a database that went back in time, the spare may be the only copy that is left.
    await this.reports.refresh(computer);
    const vanished = computer.discarded && computer.row.explanation?.cause === Cause.CRASHED;
    for (const spare of this.droppable(computer)) {
      const node = this.nodes.get(spare.nodeId);
      if (!node.row.removed && !vanished)
        await (await this.nodes.reach(node)).moves.dropCopy({ computerId: computer.row.id, copyId: spare.copyId });
      const spares = computer.row.spares?.filter(({ copyId }) => copyId !== spare.copyId);
      await this.registry.change(computer, (change) => change.update({ spares }));
    }
  }

  private async carry(computer: Computer, target: Node): Promise<void> {
    const computerId = computer.row.id;
    const [from, to] = [await this.nodes.reach(computer.node), await this.nodes.reach(target)];
    await this.dropSpares(computer);
    // The image goes first, while the computer still has its processes.
    const { imageKey } = await from.moves.nameImage({ computerId });
    await this.imageLocks.exclusive(`${target.id} ${imageKey}`, async () => {
      if (!(await to.moves.findImage({ imageKey })).found)
        await relay(this.context.clock, from, to, { part: Part.IMAGE, computerId, imageKey });
    });

    await this.reports.apply(computer, await from.moves.seal({ computerId, order: this.nodes.nextOrder() }));
    if (computer.discarded) throw discardedError(computer.row);
    const copy = { nodeId: target.id, copyId: randomBytes(6).toString('hex') };
    const { copyId } = copy;
    await this.registry.change(computer, (change) =>
      change.update({ spares: [...(change.computer.spares ?? []), copy] }),
    );
    const { size, boot, factSequence: sequence, runningSeconds, cpuSeconds } = computer.row;
    await to.moves.expect({ computerId, copyId, imageKey, size, boot, sequence, runningSeconds, cpuSeconds });
    if (computer.turns.size > 0) await relayTurnCommands(from, to, computerId, copyId);
    await relay(this.context.clock, from, to, { part: Part.FILES, computerId, copyId });
    await relay(this.context.clock, from, to, { part: Part.CHECK, computerId, copyId });

    // A Start that was given up on earlier may have landed since, and changed the files.
    await this.reports.refresh(computer);
    const welcome = !target.row.lost && target.admission === Admission.OPEN;
    if (computer.row.state !== ComputerState.STOPPED || computer.row.factSequence !== sequence || !welcome) {
      throw new CasuloError('UNAVAILABLE', 'The computer or its new node changed during the move. Try again.');
    }
    await this.registry.change(computer, (change) => change.moved(copy));
  }
}

async function relayTurnCommands(from: NodeLink, to: NodeLink, computerId: string, copyId: string): Promise<void> {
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

async function relay(clock: Clock, from: NodeLink, to: NodeLink, first: Partial<ReceiveRequest>): Promise<void> {
  const over = new AbortController();
  const { signal } = over;
  let progressAt = clock.monotonic();
  const stopWatching = clock.every(STALL_MS / 10, () => clock.monotonic() - progressAt > STALL_MS && over.abort());
  async function* messages(): AsyncGenerator<Partial<ReceiveRequest>> {
    yield first;
    for await (const message of from.moves.send({ computerId: first.computerId, part: first.part }, { signal })) {
      progressAt = clock.monotonic();
      yield message;
    }
    yield { last: true };
  }
  try {
    await to.moves.receive(messages(), { signal });
  } catch (error) {
    throw signal.aborted
      ? new CasuloError('MOVE_FAILED', `The copy stood still for ${STALL_MS / 60_000} minutes.`)
      : error;
  } finally {
    stopWatching();
    over.abort();
  }
}
