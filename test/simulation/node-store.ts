import Sqlite from 'better-sqlite3';
import { NodeStore } from '../../node-agent/store.js';

/** The node agent's real store, in memory, which a power cut sets back to its last flush. */
export class VolatileStore extends NodeStore {
  private flushed;

  constructor() {
    super(':memory:');
  }

  flush() {
    if (this.db.open) this.flushed = this.bytes;
  }

  get bytes() {
    return this.db.serialize();
  }

  recordOf(id) {
    return this.bodies('SELECT body FROM computers WHERE id = ?', id)[0];
  }

  /** True if there was anything to lose. */
  loseUnflushed() {
    const lost = !this.bytes.equals(this.flushed);
    const old = new Sqlite(this.flushed);
    for (const table of old.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").pluck().all()) {
      this.db.exec(`DELETE FROM ${table}`);
      for (const row of old.prepare(`SELECT * FROM ${table} ORDER BY rowid`).raw().all())
        this.db.prepare(`INSERT INTO ${table} VALUES (${row.map(() => '?')})`).run(row);
    }
    old.close();
    return lost;
  }
}
