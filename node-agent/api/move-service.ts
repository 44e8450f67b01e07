import { Cause } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { type MoveServiceDefinition, Part, type ReceiveRequest, type SendRequest } from '../../shared/node-protocol.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import { imagesOf, sendHistory } from '../history/transfer.js';
import type { Host } from '../host.js';
import type { Bytes } from '../system/tools.js';
import type { Computers } from '../computers/computers.js';
import { newRecord } from '../computers/record.js';
import type { Worker } from '../computers/worker.js';

const givenUp = (): CasuloError => new CasuloError('UNAVAILABLE', 'The move was cut short. Try again.');

/** This node's side of a move, as source or as target. */
export function moveService(host: Host, computers: Computers): Handlers<MoveServiceDefinition> {
  const { transfers, unsent } = host;

  async function partOf(
    worker: Worker,
    { part, imageKey }: SendRequest,
    signal: AbortSignal,
  ): Promise<Bytes | Uint8Array[]> {
    const { id, image, state } = worker.record;
    if (!image) throw givenUp();
    if (part === Part.IMAGE) return transfers.sendImage((await imagesOf(host, worker)).get(imageKey) ?? image, signal);
    if (state.is !== 'stopped' || !state.sealed) throw givenUp();
    if (part === Part.SNAPSHOTS) return sendHistory(host, worker.journal, worker.keeper, signal);
    return part === Part.CHECK ? [await transfers.digestOf(id, signal)] : transfers.sendDisk(id, signal);
  }

  return {
    async nameImage({ computerId, order }) {
      const computer = computers.get(computerId);
      const worker = computer.worker.record.image ? computer.worker : computer.inOrder(order);
      await worker.ask({ to: 'ensure disk', mayStop: true });
      const [imageKey, ...otherImageKeys] = (await imagesOf(host, worker)).keys();
      return { imageKey, otherImageKeys };
    },
    findImage: async ({ imageKey }) => ({ found: await transfers.hasImage(imageKey) }),

    async seal({ computerId, order }) {
      const computer = computers.get(computerId);
      await computer.inOrder(order).ask({ to: 'seal' });
      return { report: computer.report() };
    },

    async *send(request, signal) {
      for await (const data of await partOf(computers.get(request.computerId).worker, request, signal)) yield { data };
    },

    async expect({ computerId, copyId, imageKey, size, boot, sequence, runningSeconds, cpuSeconds }) {
      if (!(await transfers.hasImage(imageKey)) || computers.find(computerId)) throw givenUp();
      const history = { boot, sequence, runningMs: runningSeconds * 1000, earlierCpuSeconds: cpuSeconds };
      const record = { ...newRecord(computerId, computers.size(size)), ...history, copyId };
      const { worker } = computers.addNew({ ...record, state: { is: 'arriving' } });
      // If this call came late, its move is over, and only a report gets the copy deleted.
      unsent.report(computerId);
      await worker.ask({ to: 'arrive', by: { do: 'expect disk', imageKey } });
      return {};
    },

    async receive(messages, signal) {
      const [first, rest] = await firstAndRest(messages);
      if (!first) throw givenUp();
      const data = whole(rest);
      if (first.part === Part.IMAGE) await transfers.receiveImage(first.imageKey, data, signal);
      else {
        const step =
          first.part === Part.FILES
            ? 'receive disk'
            : first.part === Part.SNAPSHOTS
              ? 'receive snapshots'
              : 'accept disk';
        await computers.arriving(first).worker.ask({ to: 'arrive', by: { do: step, data, signal } });
      }
      return {};
    },

    listTurnCommands: ({ computerId, after }) => computers.get(computerId).processes.turnCommandsAfter(after),

    addTurnCommands(request) {
      computers.arriving(request).processes.addTurnCommands(request.records);
      return {};
    },

    async dropCopy({ computerId, copyId }) {
      const computer = computers.find(computerId);
      if (computer && (computer.worker.record.copyId ?? '') === copyId)
        await computers.erase(computerId, Cause.REQUESTED);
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
