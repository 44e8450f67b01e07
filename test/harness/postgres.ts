import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pg from 'pg';
import { freePort, Program, run } from './programs.js';

const AS_POSTGRES = ['--reuid', 'postgres', '--regid', 'postgres', '--clear-groups'];
const BIN = `/usr/lib/postgresql/${Math.max(...readdirSync('/usr/lib/postgresql'))}/bin`;
export const PASSWORD = 'database-password-7f3a';

/** A PostgreSQL server of the test's own, whose databases belong to a role with no special rights. */
export class Postgres {
  #databases = 0;

  static async start() {
    const server = Object.assign(new Postgres(), {
      folder: mkdtempSync(join(tmpdir(), 'casulo-test-')),
      port: await freePort(),
    });
    await run('chown', ['postgres', server.folder]);
    const options = ['--no-sync', '--encoding=UTF8', '--auth-local=trust', '--auth-host=scram-sha-256'];
    await run('setpriv', [...AS_POSTGRES, `${BIN}/initdb`, ...options, server.folder]);
    await server.resume();
    await server.ask(`CREATE ROLE casulo LOGIN PASSWORD '${PASSWORD}'`);
    return server;
  }

  async resume() {
    const options = ['-D', this.folder, '-k', this.folder, '-h', '127.0.0.1', '-p', `${this.port}`];
    this.program = new Program('setpriv', [...AS_POSTGRES, `${BIN}/postgres`, ...options], {
      env: { LC_ALL: 'C' },
      cwd: '/',
    });
    await this.program.says('ready to accept connections');
  }

  /** SIGINT is its fast shutdown, and SIGQUIT a crash. */
  async restart(signal = 'SIGINT') {
    await this.program.stop(signal);
    await this.resume();
  }

  /** As the superuser. */
  async ask(text) {
    const client = new pg.Client({ host: this.folder, port: this.port, user: 'postgres' });
    await client.connect();
    return (await client.query(text).finally(() => client.end())).rows;
  }

  /** Returns its URL. */
  async newDatabase() {
    const name = `casulo${++this.#databases}`;
    await this.ask(`CREATE DATABASE ${name} OWNER casulo`);
    return `postgres://casulo:${PASSWORD}@127.0.0.1:${this.port}/${name}`;
  }

  async stop() {
    await this.program?.stop('SIGINT');
    rmSync(this.folder, { recursive: true, force: true });
  }
}
