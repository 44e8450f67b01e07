import assert from 'node:assert/strict';
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { Cause, ChangeKind, Start } from 'casulo';
import { scratchFolder } from '../harness/cluster.js';
import { readUntil } from '../harness/wait.js';
import { subject, until } from './harness/subject.js';

/** Shows its progress in memory, and rests between transactions so that the emulator has time for the rest. */
const WRITER = `import os, sqlite3, time
db = sqlite3.connect('db', isolation_level=None)
db.executescript('PRAGMA synchronous = OFF; PRAGMA cache_size = 1; CREATE TABLE rows (n, padding)')
shown = os.open('/dev/shm/commits', os.O_WRONLY | os.O_CREAT)
print('ready', flush=True)
for n in range(1, 10 ** 9):
    db.executescript(f'BEGIN; INSERT INTO rows VALUES ({n}, randomblob(5000)), (-{n}, randomblob(5000)); COMMIT')
    os.pwrite(shown, b'%9d' % n, 0)
    time.sleep(.1)`;

/** Checks the database in a checkpoint, and returns how many transactions it has. */
async function commitsAt({ casulo }, ref) {
  const path = join(scratchFolder(), 'db');
  writeFileSync(path, await casulo.readCheckpointFile(ref, 'db'));
  await casulo.readCheckpointFile(ref, 'db-journal').then(
    (journal) => writeFileSync(`${path}-journal`, journal),
    (error) => assert.equal(error.reason, 'FILE_NOT_FOUND'),
  );
  const database = new Database(path);
  assert.equal(database.pragma('integrity_check', { simple: true }), 'ok');
  const [rows, sum] = database.prepare('SELECT count(*), sum(n) FROM rows').raw().get();
  database.close();
  assert.equal(sum, 0);
  return rows / 2;
}

subject('checkpoints', {}, (check) => {
  check('whole under a writer, running or hibernated, and none for a reader; changes, undo and fork', async (up) => {
    const { casulo, api } = up;
    const first = await up.smallTurn();
    const { conversation, computerId } = first;
    const computer = casulo.computer(computerId);
    await first.writeFile('note', 'one');
    await first.end();

    const snapshots = async () => {
      await api.checkpoints.listHistory({ computerId });
      return readdirSync(join(up.dataDir, 'pool/disks', computerId, 'snapshots'));
    };
    const before = await snapshots();
    assert.equal(await casulo.turn(conversation, async (turn) => (await turn.exec('cat note')).stdout), 'one');
    assert.deepEqual(await snapshots(), before);

    const progress = async () => Number(await computer.readFile('/dev/shm/commits', 'utf8'));
    const passes = (commits) => until('the writer to commit', async () => (await progress()) > commits);
    const second = await casulo.beginTurn(conversation);
    await second.writeFile('note', 'two');
    const writer = await second.spawn('exec python3 -c "$WRITER"', { background: true, env: { WRITER } });
    await readUntil(writer, 'ready');
    writer.detach();
    await passes(0);
    await second.end();
    const running = await commitsAt(up, { afterTurn: second.id });
    const { changes } = await casulo.changes(second.id, { folder: '.' });
    assert.deepEqual(
      changes.filter(({ path }) => !path.endsWith('-journal')).map(({ kind, path }) => [kind, path]),
      [
        [ChangeKind.CREATED, '/workspace/db'],
        [ChangeKind.MODIFIED, '/workspace/note'],
      ],
    );

    await passes(running);
    await api.computers.hibernateComputer({ computerId });
    await computer.checkpoint('hibernated');
    assert.match((await up.cgroup(computerId))('cgroup.events'), /^frozen 1$/m);
    const hibernated = await commitsAt(up, { name: 'hibernated' });
    assert.ok(hibernated > running);
    await passes(hibernated + 1);
    await casulo.deleteCheckpoint('hibernated');

    const look = async (turn) => [turn.start, turn.explanation.cause, await turn.readFile('note', 'utf8')];
    await casulo.undo(second.id);
    assert.deepEqual(await casulo.turn(conversation, look), [Start.RESTARTED, Cause.UNDONE, 'one']);
    const fork = up.conversation(conversation.agentId);
    await casulo.fork(second.id, fork);
    assert.deepEqual(await casulo.turn(fork, look), [Start.RESTARTED, Cause.FORKED, 'two']);
  });
});
