import { accessSync, constants, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { mem } from 'systeminformation/linux';
import { ComputerState } from '../shared/api.js';
import { messageOf, SetupError } from '../shared/errors.js';
import { INTERNET, parseNetwork } from '../shared/network.js';
import { GIB } from '../shared/units.js';
import { CGROUP_ROOT, isCgroupV2 } from './cgroups/linux.js';
import type { StoredRecord } from './computers/record.js';
import type { Engine } from './engine/engine.js';
import { tryRules } from './network/nft.js';
import { rulesFor } from './network/rules.js';
import type { Identity, NodeStore } from './store.js';

/** Says which cgroup version the host has. Throws unless the node agent can make memory cgroups in it. */
export function checkCgroups(): 'v1' | 'v2' {
  const v2 = isCgroupV2();
  const folder = v2 ? CGROUP_ROOT : join(CGROUP_ROOT, 'memory');
  if (v2 ? !/\bmemory\b/.test(readFileSync(join(folder, 'cgroup.controllers'), 'utf8')) : !existsSync(folder)) {
    throw new SetupError('The kernel has no memory cgroup, so sizes cannot be kept. Boot with cgroup_enable=memory.');
  }
  try {
    accessSync(folder, constants.W_OK);
  } catch {
    throw new SetupError(
      `The node agent gives each command a cgroup, and cannot write to ${folder}. Run it as root, on the host itself.`,
    );
  }
  return v2 ? 'v2' : 'v1';
}

/** The host's memory, less a tenth, and at least 1 GB, for the host itself. */
export async function defaultNodeMemory(): Promise<number> {
  const { total } = await mem();
  return Math.max(0, Math.floor(total - Math.max(GIB, total / 10)));
}

/** On the wrong engine, a computer whose files are still in its container would look removed, and be given up for good. */
export async function checkSameEngine(
  store: NodeStore,
  identity: Identity,
  engine: Engine,
  dockerHost: string,
): Promise<void> {
  const before = identity.dockerHost;
  if (before === dockerHost) return;
  const needsEngine = ({ state, image }: StoredRecord): boolean => !image || state !== ComputerState.STOPPED;
  if (before && store.computers<StoredRecord>().some(needsEngine) && (await engine.list()).size === 0) {
    throw new SetupError(
      `This node's computers are on the engine at ${before}, not ${dockerHost}. Set DOCKER_HOST=${before}.`,
    );
  }
  identity.dockerHost = dockerHost;
  store.saveIdentity(identity);
}

/** Throws unless the host can set a computer's network rules. */
export async function checkFirewall(): Promise<void> {
  const ports = { udpLookups: 1, tcpLookups: 1, connections: 1 };
  await tryRules(rulesFor(parseNetwork([INTERNET]), { local: [], resolvers: [] }, ports)).catch((error: unknown) => {
    throw new SetupError(
      `No computer can start without network rules (${messageOf(error)}). Install the package nftables, and run as root, on a kernel that has the modules nft_nat and nft_tproxy.`,
    );
  });
}
