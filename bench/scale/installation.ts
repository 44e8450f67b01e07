import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { keyFileAt } from '../../coordinator/store/key-file.js';
import { Cluster } from '../../test/harness/cluster.js';
import { Postgres } from '../../test/harness/postgres.js';
import { writeKeyFile } from '../../test/harness/secrets-key.js';
import { IDLE_TIMEOUT_MS, RENEWAL_INTERVAL_MS } from './load.js';
import { seedIdleComputers } from './seed.js';

const TICKS_PER_SECOND = Number(execFileSync('getconf', ['CLK_TCK'], { encoding: 'utf8' }));

/** Starts the built coordinator, NATS and PostgreSQL, with the nodes' idle computers in the database. It needs no engine. */
export function startInstallation(nodes) {
  class Installation extends Cluster {
    async startCoordinator() {
      this.postgres = await Postgres.start();
      const databaseUrl = (this.settings.databaseUrl = await this.postgres.newDatabase());
      const keyFile = (this.settings.secretsKeyFile = writeKeyFile(join(this.folder, 'secrets-key')));
      // Its first start makes the default agent, to which the computers belong.
      await super.startCoordinator();
      await this.coordinator.stop();
      await seedIdleComputers(databaseUrl, keyFileAt(keyFile, this.dataDir), nodes);
      await super.startCoordinator();
    }

    /** Events go to JetStream, and nobody reads them. */
    async subscribe() {}

    async stop() {
      await super.stop().finally(() => this.postgres?.stop());
    }
  }
  return Installation.start({
    nodes: [],
    idleTimeout: `${IDLE_TIMEOUT_MS / 1000}s`,
    renewalInterval: `${RENEWAL_INTERVAL_MS / 1000}s`,
  });
}

/** User and system time so far, on all of a program's threads. */
export function cpuSecondsOf({ child }) {
  const afterName = readFileSync(`/proc/${child.pid}/stat`, 'utf8').split(') ').pop().split(' ');
  return (Number(afterName[11]) + Number(afterName[12])) / TICKS_PER_SECOND;
}
