import { Command } from 'commander';
import { inBatches } from '../../shared/batches.js';
import type { Casulo } from '../../client/index.js';
import { listComputers } from '../connect.js';
import { capacityFlags, coordinatorFlags, daemonFlags, type UpFlags, withFlags } from '../flags.js';

/** The defaults, on free ports, whatever the environment says: for an installation that only this process talks to. */
export function privateFlags(dataDir: string, changes: Partial<UpFlags> = {}): UpFlags {
  const defaults = withFlags(new Command(), daemonFlags('error'), coordinatorFlags(), capacityFlags()).opts<UpFlags>();
  const anyPort = { host: '127.0.0.1', port: 0 };
  return { ...defaults, dataDir, listen: anyPort, httpListen: anyPort, warm: 0, ...changes };
}

/** Returns how many it discarded, and how many of those are on nodes that are away. */
export async function discardAll(casulo: Casulo): Promise<{ discarded: number; unerased: number }> {
  const computers = await listComputers(casulo, { excludeDiscarded: true });
  const answers = await inBatches(computers, ({ id }) => casulo.api.computers.discardComputer({ computerId: id }));
  const unerased = answers.filter(({ computer }) => !computer?.eraseTime).length;
  return { discarded: computers.length, unerased };
}
