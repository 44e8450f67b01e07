import type { ConsoleServiceDefinition } from '../../shared/console-protocol.js';
import type { NatsAddress } from '../../shared/nats.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import type { Core } from '../core.js';
import { readEvents } from '../events/archive.js';
import { checkText } from './checks.js';

export function consoleService({ registry }: Core, nats: NatsAddress | undefined): Handlers<ConsoleServiceDefinition> {
  return {
    async listEvents({ computerId, after }) {
      const { id } = await registry.row(checkText('computer_id', computerId));
      return { events: await readEvents(nats, id, after) };
    },
    getMemoryHistory: ({ computerId }) => ({ points: registry.find(computerId)?.history?.points() }),
  };
}
