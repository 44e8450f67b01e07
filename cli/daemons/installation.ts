import { resolve } from 'node:path';
import { startCoordinator } from '../../coordinator/index.js';
import { checkCoordinatorSettings } from '../../coordinator/settings.js';
import { checkCgroups } from '../../node-agent/checks.js';
import type { EngineConnection } from '../../node-agent/engine/connect.js';
import { type NodeAgent, startNodeAgent } from '../../node-agent/index.js';
import type { Connection } from '../../shared/connection.js';
import { SetupError } from '../../shared/errors.js';
import { lockFolder } from '../../shared/folder-lock.js';
import { createLog } from '../../shared/log.js';
import { formatEndpoint, reachedLocally, requireSecurity } from '../../shared/rpc/listen.js';
import { Teardown } from '../../shared/teardown.js';
import type { UpFlags } from '../flags.js';
import { startNatsServer } from './nats-server.js';
import { capacitySettings, connectionOf, coordinatorSettings } from './settings.js';

export interface Installation {
  connection: Connection;
  node: NodeAgent;
  /** Leaves the computers as they are. */
  stop(): Promise<void>;
}

/** Refuses flags that cannot work, before anything is made. */
export async function checkInstallation(flags: UpFlags): Promise<void> {
  const settings = coordinatorSettings(flags);
  if (flags.natsListen) requireSecurity('--nats-listen', flags.natsListen, settings.security);
  await checkCoordinatorSettings(settings);
  checkCgroups();
}

/** Both daemons in this process. Without `ownNats` or a NATS URL, events wait in the database. */
export function startInstallation(flags: UpFlags, engine: EngineConnection, ownNats: boolean): Promise<Installation> {
  return Teardown.guard(async (teardown) => {
    const { dataDir, tlsCert, tlsKey } = flags;
    const log = createLog(flags.logLevel);
    const settings = coordinatorSettings(flags);
    if (ownNats) {
      teardown.add(lockFolder(dataDir, 'nats-server'));
      const tls =
        tlsCert && tlsKey && flags.natsListen ? { certFile: resolve(tlsCert), keyFile: resolve(tlsKey) } : undefined;
      const nats = await startNatsServer(dataDir, flags.natsListen, tls, log);
      teardown.add(() => nats.stop());
      settings.nats = nats;
    }

    const coordinator = await startCoordinator(settings, log.child({ part: 'coordinator' }));
    teardown.add(() => coordinator.stop());
    if (!coordinator.active)
      throw new SetupError('Another coordinator is active on this database. "casulo coordinator" can stand by for it.');
    const connection = { ...connectionOf(coordinator, settings, flags), dockerHost: engine.dockerHost };
    const nodeSettings = {
      dataDir,
      coordinators: {
        addresses: [formatEndpoint(reachedLocally(coordinator.nodeEndpoint))],
        askForTicket: () => coordinator.joinTicket(),
        caFingerprint: coordinator.caFingerprint,
      },
      ...capacitySettings(flags),
    };
    const node = await startNodeAgent(nodeSettings, engine, log.child({ part: 'node-agent' }));
    teardown.add(() => node.stop());
    await node.joined;
    await coordinator.flushEvents();
    return { connection, node, stop: () => teardown.run() };
  });
}
