import type { ConsoleServiceDefinition } from '../../shared/console-protocol.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import type { Core } from '../core.js';
import type { Archive } from '../events/archive.js';
import { checkText } from './checks.js';

export function consoleService({ registry }: Core, archive: Archive): Handlers<ConsoleServiceDefinition> {
  return {
    async listEvents({ computerId, after }, signal) {
      const { id } = await registry.row(checkText('computer_id', computerId));
      return { events: await archive.read(id, after, signal) };
    },
    getMemoryHistory: ({ computerId }) => ({ points: registry.find(computerId)?.history?.points() }),
  };
}
