import { readFileSync } from 'node:fs';
import { Cluster } from '../harness/cluster.js';
import { Postgres } from '../harness/postgres.js';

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

    /** Returns the flags that name it. */
    async newDatabase() {
      if (!this.postgres) return [];
      this.settings.databaseUrl = await this.postgres.newDatabase();
      return ['--database-url', this.settings.databaseUrl];
    }

    async stop() {
      await super.stop().finally(() => this.postgres?.stop());
    }
  };
}
