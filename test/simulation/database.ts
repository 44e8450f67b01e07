// The coordinators' shared database and its lease, on SQLite in memory.
import Sqlite from 'better-sqlite3';
import { Kysely, SqliteDialect } from 'kysely';
import { migrate } from '../../coordinator/store/schema.js';
import { RESTORED } from '../../coordinator/store/tables.js';
import { qualified } from './names.js';

/** A holder that has been frozen for this long loses the lease to whoever asks. */
const TAKEOVER_MS = 1500;
const WATCHED = [
  'agents',
  'computers',
  'turns',
  'nodes',
  'checkpoints',
  'environments',
  'outbox',
  'tenants',
  'erasures',
];

export class Database {
  /** What is committed, by id. */
  readonly agents = new Map();
  readonly computers = new Map();
  readonly turns = new Map();
  readonly nodes = new Map();
  readonly checkpoints = new Map();
  readonly tenants = new Map();
  /** Turns that were erased, and whose ids were used again. */
  readonly replacedTurns = [];
  /** Each build's row as it last was, though a later build has taken its place. */
  readonly builds = new Map();
  holder;
  /** The next commit with a change that this accepts lands, and then its connection is cut before the answer. */
  losesAnswerTo;
  private readonly sqlite = new Sqlite(':memory:');
  private readonly statements = new Map();
  private readonly written = [];

  constructor(private readonly world) {}

  async setUp() {
    await migrate(new Kysely({ dialect: new SqliteDialect({ database: this.sqlite }) }));
    this.sqlite.function('written', (table, body) => this.written.push([table, body]));
    for (const table of WATCHED) {
      for (const verb of ['INSERT', 'UPDATE']) {
        const action = `BEGIN SELECT written('${table}', NEW.body); END`;
        this.sqlite.exec(`CREATE TEMP TRIGGER ${table}_${verb} AFTER ${verb} ON ${table} ${action}`);
      }
    }
  }

  get outboxLength() {
    return this.prepare('SELECT count(*) AS length FROM outbox').get().length;
  }

  get installationId() {
    return this.prepare('SELECT id FROM installation').get().id;
  }

  get useCount() {
    return this.prepare('SELECT count(*) AS count FROM uses').get().count;
  }

  get environments() {
    return this.prepare('SELECT body FROM environments')
      .all()
      .map(({ body }) => JSON.parse(body));
  }

  get tables() {
    return this.all("SELECT name FROM sqlite_schema WHERE type = 'table'").map(({ name }) => name);
  }

  all(sql) {
    return this.prepare(sql).all();
  }

  backUp() {
    return this.tables.map((table) => [table, this.sqlite.prepare(`SELECT * FROM ${table}`).raw().all()]);
  }

  /** As `casulo restore`. The maps keep the rows that the backup lacks. */
  restore(backup) {
    for (const [table, rows] of backup) {
      this.sqlite.exec(`DELETE FROM ${table}`);
      for (const row of rows) this.prepare(`INSERT INTO ${table} VALUES (${row.map(() => '?')})`).run(row);
    }
    this.prepare("INSERT OR REPLACE INTO secrets (id, body) VALUES (?, 'true')").run(RESTORED);
    this.announce();
  }

  close() {
    this.sqlite.close();
  }

  /** The `Campaign` of one process. */
  async campaign(process) {
    const { holder, world } = this;
    if (holder?.process.alive) {
      if (holder.process.frozenForMs < TAKEOVER_MS) return undefined;
      world.reach('takeover from a frozen coordinator');
      this.depose(holder);
    } else if (holder && holder.process.machine !== process.machine) world.reach('takeover from a dead coordinator');
    const lease = (this.holder = { process, lost: new AbortController() });
    return { db: this.connect(lease), lost: lease.lost.signal };
  }

  /** Its writes fail at once, but it learns why only a little later. */
  private depose(lease) {
    this.holder = undefined;
    const learn = () =>
      lease.process.after(this.world.chance.between(0, 2000), () => lease.lost.abort(new Error('cut')));
    lease.process.after(0, learn);
  }

  private connect(lease) {
    const wait = () => lease.process.clock.sleep(this.world.chance.between(1, 8));
    const database = {
      prepare: (sql) => {
        if (this.holder !== lease) throw new Error('the connection to the database is gone');
        return this.prepare(sql);
      },
      close: () => this.holder === lease && (this.holder = undefined),
    };
    const dialect = new SqliteDialect({ database });
    const driver = dialect.createDriver();
    const [begin, commit] = [driver.beginTransaction.bind(driver), driver.commitTransaction.bind(driver)];
    // Time passes before and after a transaction, never within one, since all share one SQLite connection.
    driver.beginTransaction = (connection) => wait().then(() => begin(connection));
    driver.commitTransaction = async (connection) => {
      await commit(connection);
      if (this.announce().some((change) => this.losesAnswerTo?.(change))) {
        this.losesAnswerTo = undefined;
        this.world.reach('commit unanswered');
        this.depose(lease);
      }
      await wait();
      database.prepare('SELECT 1');
    };
    dialect.createDriver = () => driver;
    return new Kysely({ dialect });
  }

  private announce() {
    const { secrets, erasures, truth } = this.world;
    const written = this.written.splice(0).map(([table, body]) => [table, secrets.open(table, body)]);
    // A rotation changes nothing but the key, and the stub of an erased computer tells nothing to judge by.
    const rotated = written.some(([, { type }]) => type === 'casulo.key.rotated');
    const news = written.filter(([table, { tenant }]) => table === 'outbox' || (!rotated && tenant !== ''));
    const changes = news.map(([table, stored]) => {
      const row = qualified((stored.target ?? stored).tenant, stored);
      const [rows, id] = table === 'environments' ? [this.builds, row.buildId] : [this[table], (row.agent ?? row).id];
      if (table === 'turns' && rows.has(id) && erasures.took({ id: rows.get(id).computerId })) {
        this.replacedTurns.push(rows.get(id));
        rows.delete(id);
        truth.beginAnew(id);
      }
      const before = rows?.get(id);
      rows?.set(id, row);
      return { table, row, before };
    });
    if (this.world.rolledBack) return changes;
    erasures.committed(changes);
    for (const change of changes) this.world.invariants.committed(change);
    if (this.world.bucket && changes.length > 0) this.world.saved.checkNamed();
    return changes;
  }

  private prepare(sql) {
    if (!this.statements.has(sql)) this.statements.set(sql, this.sqlite.prepare(sql));
    return this.statements.get(sql);
  }
}
