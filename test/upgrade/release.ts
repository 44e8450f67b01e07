import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Cluster } from '../harness/cluster.js';
import { Postgres } from '../harness/postgres.js';
import { CASULO } from '../harness/programs.js';
import { writeKeyFile } from '../harness/secrets-key.js';

/** Oldest first. scripts/build-releases builds them. */
export const RELEASES = readFileSync('test/upgrade/releases', 'utf8').trim().split('\n');

const folderOf = (commit) => `/var/cache/casulo/releases/${commit}`;

/** A cluster whose daemons and command are a release's, until they are upgraded. */
export function releasedCluster(commit, database) {
  return class extends Cluster {
    main = `${folderOf(commit)}/dist/cli/main.js`;

    async setUp() {
      if (database === 'PostgreSQL') this.postgres = await Postgres.start();
      await this.newDatabase();
      await super.setUp();
      this.release = await import(`${folderOf(commit)}/dist/client/index.js`);
    }

    /** Takes the steps that CHANGELOG.md gives. Node agents are upgraded when they next start. */
    async upgradeCoordinator() {
      await this.coordinator.stop();
      this.main = CASULO;
      if (this.postgres) this.settings.secretsKeyFile = writeKeyFile(join(this.folder, 'secrets-key'));
      await this.startCoordinator();
    }

    async newDatabase() {
      if (this.postgres) this.settings.databaseUrl = await this.postgres.newDatabase();
    }

    async stop() {
      await super.stop().finally(() => this.postgres?.stop());
    }
  };
}
