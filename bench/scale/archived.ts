// Measures one coordinator with 100,000 archived computers, and then with a million. An argument gives another number.
import { randomBytes } from 'node:crypto';
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { sayTable } from '../../cli/output.js';
import { Layout, newSaveIn } from '../../coordinator/saves/layout.js';
import { usesOf } from '../../coordinator/saves/shelf.js';
import { keyFileAt } from '../../coordinator/store/key-file.js';
import { openSqlite, sqlitePath } from '../../coordinator/store/sqlite.js';
import { Store } from '../../coordinator/store/store.js';
import { ComputerState } from '../../shared/api.js';
import { History } from '../../shared/node-protocol.js';
import { MIB } from '../../shared/units.js';
import { Cluster, scratchFolder } from '../../test/harness/cluster.js';
import { until } from '../../test/harness/wait.js';
import { median, timed } from '../measure.js';
import { cpuSecondsOf } from './installation.js';
import { idleRow } from './seed.js';

const MOST_GROWTH = 1.1;
const DAY_MS = 24 * 3_600_000;
const SEEDED_AT_ONCE = 5000;
/** In each run, so many are used, and so many others are past their time. */
const USED = 1000;
const IDLE_SECONDS = 20;

/** Returns some of their ids. */
async function seed(dataDir, count) {
  const db = openSqlite(sqlitePath(dataDir));
  const store = await Store.open(db, keyFileAt(undefined, dataDir));
  const layout = new Layout(store.installationId);
  const ids = [];
  const add = (at) => {
    const row = idleRow('', store.nextPosition());
    const name = `${newSaveIn(layout.computer(row.id))}-1`;
    const history = History.fromPartial({ snapshots: [{ id: 1, image: 'image', firstMark: 3, lastMark: 3 }] });
    const progress = { ended: 1, finished: 1, changes: 0, edits: 1, lastTurnId: randomBytes(10).toString('hex') };
    const covers = { ...progress, sequence: row.factSequence };
    const saved = { shelf: { history, names: { 1: name }, mark: 3, group: '' }, covers, at: row.usedAt, record: 1 };
    const usedAt = row.usedAt - (at < USED ? 8 : 5 * Math.random()) * DAY_MS;
    if (at >= count - USED) ids.push(row.id);
    return store.commit({
      computer: { ...row, state: ComputerState.ARCHIVED, copyId: 'none', usedAt: Math.round(usedAt), progress, saved },
      uses: { added: usesOf(row.id, name, [`${name}.m`, `${name}.0`], layout.image('image')), dropped: [], sweeps: [] },
      events: [],
    });
  };
  for (let at = 0; at < count; at += SEEDED_AT_ONCE)
    await Promise.all(Array.from({ length: Math.min(SEEDED_AT_ONCE, count - at) }, (_, more) => add(at + more)));
  await db.destroy();
  return ids;
}

async function measure(cluster, added, total) {
  await cluster.coordinator.stop();
  const ids = await seed(cluster.dataDir, added);
  const startMs = await timed(() => cluster.startCoordinator());
  const metrics = async () => {
    const headers = { authorization: `Bearer ${cluster.token}` };
    return (await fetch(`http://${cluster.httpAddress}/metrics`, { headers })).text();
  };
  await until('the warnings', async () => (await metrics()).includes(`type="computer.expiring",cause=""} ${USED}\n`));
  const lookups = [];
  // This reads its row into memory, as a turn would, and needs no node.
  for (const computerId of ids)
    lookups.push(await timed(() => cluster.api.screens.exposePort({ computerId, port: 80 })));
  const before = cpuSecondsOf(cluster.coordinator);
  await sleep(IDLE_SECONDS * 1000);
  const cores = (cpuSecondsOf(cluster.coordinator) - before) / IDLE_SECONDS;
  const { peakBytes } = cluster.coordinator;
  const { archivedComputers } = (await cluster.api.store.getStore({})).store;
  if (archivedComputers !== total) throw new Error(`the coordinator counts ${archivedComputers}, not ${total}`);
  return { total, startMs, lookupMs: median(lookups), cores, peakBytes };
}

class Installation extends Cluster {
  async subscribe() {}
}

const full = Number(process.argv[2] ?? 1_000_000);
const folder = scratchFolder();
mkdirSync(join(folder, 'store'));
const cluster = await Installation.start({ nodes: [], objectStore: `file://${folder}/store` });
try {
  const runs = [await measure(cluster, full / 10, full / 10), await measure(cluster, 0.9 * full, full)];
  const row = (title, key, show) => [title, ...runs.map((run) => show(run[key]))];
  sayTable(
    ['', 'A TENTH', 'FULL'],
    [
      row('Archived computers', 'total', String),
      row('Peak memory', 'peakBytes', (bytes) => `${(bytes / MIB).toFixed(0)} MiB`),
      row('Idle CPU, of one core', 'cores', (cores) => `${(cores * 100).toFixed(1)}%`),
      row('Starting', 'startMs', (ms) => `${(ms / 1000).toFixed(1)} s`),
      row('Looking one up', 'lookupMs', (ms) => `${ms.toFixed(1)} ms`),
    ],
  );
  if (runs[1].peakBytes > MOST_GROWTH * runs[0].peakBytes || cluster.faults.length > 0) {
    console.error(cluster.faults[0] ?? `Target missed: memory grows at most ${MOST_GROWTH} times`);
    process.exitCode = 1;
  }
} finally {
  await cluster.stop();
  rmSync(folder, { recursive: true });
}
