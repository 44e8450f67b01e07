import { Cause, ComputerState } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { type MoveServiceDefinition, Part, type ReceiveRequest } from '../../shared/node-protocol.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Host } from '../host.js';
import type { Bytes } from '../system/tools.js';
import type { Computers } from './computers.js';
import { newRecord } from './journal.js';
import { labelOf } from './recovery.js';

const givenUp = (): CasuloError => new CasuloError('UNAVAILABLE', 'The move was cut short. Try again.');

/** This node's side of a move, as source or as target. */
export function moveService(
  { transfers, disks, store, unsent }: Host,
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
      if (part === Part.FILES) return transfers.receiveDisk(computerId, archive);
      let digest: Uint8Array = new Uint8Array();
      for await (const data of archive) digest = data;
      await transfers.acceptDisk(computerId, digest, signal);
      await disks.label(computerId, labelOf(computer.record));
      computer.journal.update({ state: ComputerState.STOPPED });
      store.flush();
    });
  }

  return {
    async nameImage({ computerId }) {
      return { imageKey: await transfers.imageKeyOf(await computers.get(computerId).findImage()) };
    },
    findImage: async ({ imageKey }) => ({ found: await transfers.hasImage(imageKey) }),

    async seal({ computerId, order }) {
      const computer = computers.get(computerId);
      await computer.inOrder(order).seal();
      return { report: computer.report() };
    },

    async *send({ computerId, part }, signal) {
      const { image, sealed } = computers.get(computerId).record;
      if (!image || (part !== Part.IMAGE && !sealed)) throw givenUp();
      const parts =
        part === Part.CHECK
          ? [await transfers.digestOf(computerId, signal)]
          : part === Part.IMAGE
            ? transfers.sendImage(image, signal)
            : transfers.sendDisk(computerId, signal);
      for await (const data of parts) yield { data };
    },

    async expect({ computerId, copyId, imageKey, size, boot, sequence, runningSeconds, cpuSeconds }) {
      if (!(await transfers.hasImage(imageKey)) || computers.find(computerId)) throw givenUp();
      const history = { boot, sequence, runningMs: runningSeconds * 1000, earlierCpuSeconds: cpuSeconds };
      const computer = computers.addNew({
        ...newRecord(computerId, computers.size(size)),
        ...history,
        copyId,
        sealed: true,
      });
      // If this call came late, its move is over, and only a report gets the copy deleted.
      unsent.report(computerId);
      await computer.whileSealed(async () => {
        computer.journal.update();
        store.flush();
        computer.journal.update({ image: await transfers.expectDisk(computerId, imageKey) });
      });
      return {};
    },

    async receive(messages, signal) {
      const [first, rest] = await firstAndRest(messages);
      if (!first) throw givenUp();
      await (first.part === Part.IMAGE
        ? transfers.receiveImage(first.imageKey, whole(rest), signal)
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
