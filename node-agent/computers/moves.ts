import { Cause, ComputerState } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { type MoveServiceDefinition, Part, type ReceiveRequest } from '../../shared/node-protocol.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Bytes } from '../engine/cargo.js';
import type { Host } from '../host.js';
import type { Computers } from './computers.js';
import { newRecord } from './journal.js';

const givenUp = (): CasuloError => new CasuloError('UNAVAILABLE', 'The move was cut short. Try again.');

/** This node's side of a move, as source or as target. */
export function moveService(
  { cargo, engine, store, unsent }: Host,
  computers: Computers,
): Handlers<MoveServiceDefinition> {
  async function receiveFiles(
    { part, computerId, copyId }: ReceiveRequest,
    archive: Bytes,
    signal: AbortSignal,
  ): Promise<void> {
    const computer = computers.find(computerId);
    if (!computer?.arriving || computer.record.copyId !== copyId) throw givenUp();
    await computer.whileSealed(async () => {
      if (!computer.arriving) throw givenUp();
      const layer = await computer.findLayer();
      if (part === Part.FILES) return cargo.receiveFiles(layer, archive, signal);
      await cargo.compareFiles(layer, archive, signal);
      computer.journal.update({ state: ComputerState.STOPPED });
      store.flush();
    });
  }

  return {
    nameImage: async ({ computerId }) => ({ imageKey: await cargo.imageKeyOf(computers.get(computerId).record.id) }),
    findImage: async ({ imageKey }) => ({ found: (await cargo.findImage(imageKey)) !== undefined }),

    async seal({ computerId, order }) {
      const computer = computers.get(computerId);
      await computer.inOrder(order).seal();
      return { report: computer.report() };
    },

    async *send({ computerId, part }, signal) {
      const { record } = computers.get(computerId);
      const layer = record.sealed ? record.layer : undefined;
      const archive =
        part === Part.IMAGE
          ? cargo.sendImage(computerId, signal)
          : layer && cargo[part === Part.FILES ? 'sendFiles' : 'sendCheck'](layer, signal);
      if (!archive) throw givenUp();
      for await (const data of archive) yield { data };
    },

    async expect({ computerId, copyId, imageKey, size, boot, sequence, runningSeconds, cpuSeconds }) {
      const image = await cargo.findImage(imageKey);
      if (!image || computers.find(computerId)) throw givenUp();
      const history = { boot, sequence, runningMs: runningSeconds * 1000, earlierCpuSeconds: cpuSeconds };
      const computer = computers.addNew({
        ...newRecord(computerId, computers.size(size)),
        ...history,
        copyId,
        imageKey,
        sealed: true,
        // Whatever it brings is no reason to stop it.
        overdraft: { strikes: 0 },
      });
      // If this call came late, its move is over, and only a report gets the copy deleted.
      unsent.report(computerId);
      await computer.whileSealed(() => {
        computer.journal.update();
        store.flush();
        return engine.create(computerId, computer.record.size, image);
      });
      return {};
    },

    async receive(messages, signal) {
      const [first, rest] = await firstAndRest(messages);
      if (!first) throw givenUp();
      await (first.part === Part.IMAGE
        ? cargo.receiveImage(first.imageKey, whole(rest), signal)
        : receiveFiles(first, whole(rest), signal));
      return {};
    },

    listTurnCommands: ({ computerId, after }) => computers.get(computerId).processes.turnCommandsAfter(after),

    addTurnCommands({ computerId, copyId, records }) {
      const computer = computers.find(computerId);
      if (!computer?.arriving || computer.record.copyId !== copyId) throw givenUp();
      computer.processes.addTurnCommands(records);
      return {};
    },

    async dropCopy({ computerId, copyId }) {
      const computer = computers.find(computerId);
      if (computer && (computer.record.copyId ?? '') === copyId) await computers.erase(computerId, Cause.REQUESTED);
      return {};
    },
  };
}

/** A broken stream can look like one that ended. */
async function* whole(messages: AsyncIterable<ReceiveRequest>): Bytes {
  for await (const { data, last } of messages) {
    if (last) return;
    yield data;
  }
  throw givenUp();
}
