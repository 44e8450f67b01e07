// The coordinators' key file, and what must hold of the secrets in their database.
import { Cipher } from '../../coordinator/store/cipher.js';
import { parseKeys } from '../../coordinator/store/key-file.js';
import { SECRET } from './builds.js';
import { VALUE_PREFIX } from './permits.js';

/** A credential, an agent's secret, or one of the installation's own. */
const IN_CLEAR = new RegExp(`${VALUE_PREFIX}|"KEY"[:,]"${SECRET}"|^{"value":`);

export class Secrets {
  private readonly lines = [];
  readonly file = {
    path: 'secrets-key',
    read: () => parseKeys(this.lines.join('\n'), this.file.path),
    add: () => void this.lines.unshift(`key${this.lines.length}`.padEnd(32, '.')),
  };

  constructor(private readonly world) {}

  /** The row with its secrets. */
  open(table, body) {
    this.world.check(!IN_CLEAR.test(body), 'secrets', `a row of ${table} has a secret in clear`);
    const row = JSON.parse(body);
    const holder = table === 'agents' ? row.agent : row;
    if (!holder.sealed) return row;
    const [keyId, data] = holder.sealed.split(':');
    Object.assign(holder, new Cipher(this.file.read().get(keyId)).open(table, Buffer.from(data, 'base64')));
    delete holder.sealed;
    return row;
  }

  /** No earlier key is needed any more. */
  checkAtRest() {
    const { database } = this.world;
    const [{ body }] = database.all("SELECT body FROM secrets WHERE id = 'secrets-key'");
    const outdated = new RegExp(`"sealed":"(?!${JSON.parse(body).id}:)`);
    for (const [table, rows] of database.backUp()) {
      const has = (pattern) => rows.some((row) => row.some((cell) => pattern.test(cell)));
      this.world.check(!has(IN_CLEAR), 'secrets', `a row of ${table} has a secret in clear`);
      this.world.check(!has(outdated), 'secrets', `a row of ${table} needs an earlier key`);
    }
  }

  async keepRotating() {
    const { world } = this;
    while ((await world.scheduler.sleep(world.chance.between(2000, 20_000)), !world.calm))
      await world.caller.ask('keys', 'rotateKey', {});
  }
}
