import { Readable } from 'node:stream';
import type { ConsoleServiceDefinition, SendInputRequest } from '../../shared/console-protocol.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Core } from '../core.js';
import type { Archive } from '../events/archive.js';
import { checkText } from '../checks.js';
import type { Served } from './gate.js';

export function consoleService({ registry, access }: Core, archive: Archive): Served<ConsoleServiceDefinition> {
  return {
    async listEvents({ computerId, after }, signal) {
      const row = await registry.row(checkText('computer_id', computerId));
      return { events: await archive.read(row, after, signal) };
    },
    getMemoryHistory({ computerId }) {
      const { history, usage } = registry.find(computerId)?.meter ?? {};
      return { points: history?.points(), usage };
    },

    async *sendInput(requests, signal) {
      const [first, rest] = await firstAndRest(requests);
      const computerId = checkText('computer_id', first?.computerId ?? '');
      const processId = checkText('process_id', first?.processId ?? '');
      // A byte stream joins what arrives during one write into the next.
      for await (const data of Readable.from(dataOf(rest), { objectMode: false }) as AsyncIterable<Buffer>) {
        yield await access.input(computerId, ({ processes }) =>
          processes.writeInput({ computerId, processId, data }, { signal, timeoutMs: Infinity }),
        );
      }
    },
  };
}

async function* dataOf(requests: AsyncIterable<SendInputRequest>): AsyncGenerator<Uint8Array> {
  for await (const { data } of requests) if (data.length > 0) yield data;
}
