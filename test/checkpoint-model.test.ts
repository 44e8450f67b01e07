// What checkpoints hold: the files that a model predicts, and databases that are whole though they were being written.
import { createHash } from 'node:crypto';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import Database from 'better-sqlite3';
import { ChangeKind, FileType } from 'casulo';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { useCluster } from './harness/use-cluster.js';
import { until } from './harness/wait.js';

let cluster, casulo, api;
useCluster({}, (started) => ({ casulo, api } = cluster = started));

/** All but the first come from the image, and may be deleted, moved and replaced. */
const ROOTS = ['/workspace', '/etc/apt', '/etc/skel', '/usr/share/common-licenses'];
const NAMES = ['a', 'b', 'a.b', 'a b', 'B', 'ação', '.wh.a', 'line\nbreak', '.bashrc', 'GPL', 'apt.conf.d'];
const USER = 1000;

/** Runs as root in a computer. It makes the calls that it is given, and then lists the roots. */
const EDITOR = `import hashlib, json, os, shutil, stat, sys
def write(path, offset, byte, length):
    file = os.open(path, os.O_WRONLY | os.O_CREAT)
    os.pwrite(file, bytes([byte]) * length, offset)
    os.close(file)
def remove(path):
    if os.path.isdir(path) and not os.path.islink(path): shutil.rmtree(path)
    elif os.path.lexists(path): os.unlink(path)
def link(source, path): os.link(source, path, follow_symlinks=False)
def setxattr(path, name, value): os.setxattr(path, name, value.encode())
def walk(path):
    info = os.lstat(path)
    entry = {'mode': stat.S_IMODE(info.st_mode), 'uid': info.st_uid, 'gid': info.st_gid}
    entry['type'] = {stat.S_IFREG: 'FILE', stat.S_IFDIR: 'FOLDER', stat.S_IFLNK: 'LINK'}.get(stat.S_IFMT(info.st_mode), 'SPECIAL')
    entry['attributes'] = {name: os.getxattr(path, name).decode() for name in os.listxattr(path, follow_symlinks=False)}
    if entry['type'] == 'FILE': entry['hash'] = hashlib.md5(open(path, 'rb').read()).hexdigest()
    if entry['type'] == 'LINK': entry['target'] = os.readlink(path)
    if entry['type'] != 'FOLDER': entry['links'] = info.st_nlink
    yield path, entry
    for name in os.listdir(path) if entry['type'] == 'FOLDER' else []: yield from walk(path + '/' + name)
calls, roots = json.loads(sys.argv[1])
for name, *given in calls: (globals().get(name) or getattr(os, name))(*given)
print(json.dumps(dict(pair for root in roots if os.path.lexists(root) for pair in walk(root))))`;

async function runEditor(workspace, calls) {
  const env = { EDITOR, INPUT: JSON.stringify([calls, ROOTS]) };
  const result = await workspace.exec('sudo python3 -BIS -c "$EDITOR" "$INPUT"', { env });
  expect(result, result.stderr).toMatchObject({ exitCode: 0 });
  return JSON.parse(result.stdout);
}

// The model is a map from paths to inodes. Hard links are paths with the same inode, which structuredClone keeps so.

const isWithin = (path, folder) => path === folder || path.startsWith(`${folder}/`);
const pick = (list, number) => list[number % list.length];
const describeInode = ({ data, ...inode }) => ({
  ...inode,
  ...(data && { hash: createHash('md5').update(data).digest('hex') }),
});

function listingOf(files) {
  const links = (inode) =>
    inode.type !== 'FOLDER' && { links: [...files.values()].filter((each) => each === inode).length };
  return Object.fromEntries([...files].map(([path, inode]) => [path, { ...describeInode(inode), ...links(inode) }]));
}

function changesBetween(before, after) {
  const bytes = (path) => Buffer.from(path.replaceAll('/', '\0'));
  const paths = [...new Set([...before.keys(), ...after.keys()])].sort((a, b) => Buffer.compare(bytes(a), bytes(b)));
  return paths.flatMap((path) => {
    const [old, young] = [before.get(path), after.get(path)];
    if (old && young && isDeepStrictEqual(describeInode(old), describeInode(young))) return [];
    const { type, data, target = '' } = young ?? old;
    const kind = old && young ? ChangeKind.MODIFIED : young ? ChangeKind.CREATED : ChangeKind.REMOVED;
    return { path, kind, type: FileType[type], sizeBytes: data?.length ?? Buffer.byteLength(target) };
  });
}

/** Makes one random edit to the model, and returns the calls that make it in a computer. */
function edit(files, { kind, root, which, where, name, byte, offset, length, mode, uid, gid }) {
  const among = (number, ...types) => {
    const paths = [...files.keys()].filter((path) => types.includes(files.get(path).type));
    // Mostly the newest, so that edits build on each other.
    return pick(number % 3 ? paths.slice(-8) : paths, Math.floor(number / 3));
  };
  const existing = (...types) => [among(which, ...types)].find((path) => path !== '/workspace');
  const remove = (path) => {
    for (const each of [...files.keys()]) if (isWithin(each, path)) files.delete(each);
    return [['remove', path]];
  };
  // A change of owner or contents may clear the set-id bits, and a folder may pass its group on.
  const settle = (path) => {
    const inode = files.get(path);
    return [['lchown', path, inode.uid, inode.gid], ...(inode.type === 'LINK' ? [] : [['chmod', path, inode.mode]])];
  };
  const create = (path, call, inode) => {
    const removal = remove(path);
    files.set(path, { mode, uid, gid, attributes: {}, ...inode });
    return [...removal, call, ...settle(path)];
  };
  const change = (path, update) => (path ? [...(update(files.get(path)) ?? []), ...settle(path)] : []);
  const resized = (data, size) => Buffer.concat([data], size);
  const move = (from, to) => {
    if (!from || isWithin(to, from) || isWithin(from, to)) return [];
    const removal = remove(to);
    for (const [path, inode] of [...files].filter(([path]) => isWithin(path, from))) {
      files.delete(path);
      files.set(to + path.slice(from.length), inode);
    }
    return [...removal, ['rename', from, to]];
  };
  const [fresh, file, any] = [
    `${among(where, 'FOLDER')}/${name}`,
    existing('FILE'),
    existing('FILE', 'FOLDER', 'LINK', 'SPECIAL'),
  ];
  const attribute = `user.${byte % 2}`;

  switch (kind) {
    case 'file':
      return create(fresh, ['write', fresh, 0, byte, length], { type: 'FILE', data: Buffer.alloc(length, byte) });
    case 'folder':
      return create(fresh, ['mkdir', fresh], { type: 'FOLDER' });
    case 'pipe':
      return create(fresh, ['mkfifo', fresh], { type: 'SPECIAL' });
    case 'symbolic link': {
      const target = pick([name, any ?? '/', `../${name}`.repeat(20)], byte);
      return create(fresh, ['symlink', target, fresh], { type: 'LINK', mode: 0o777, target });
    }
    case 'hard link': {
      if (!file || isWithin(file, fresh)) return [];
      const removal = remove(fresh);
      files.set(fresh, files.get(file));
      return [...removal, ['link', file, fresh]];
    }
    case 'overwrite':
      return change(file, (inode) => {
        const end = offset + length + 1;
        inode.data = resized(inode.data, Math.max(inode.data.length, end)).fill(byte, offset, end);
        return [['write', file, offset, byte, length + 1]];
      });
    case 'truncate':
      return change(file, (inode) => ((inode.data = resized(inode.data, length)), [['truncate', file, length]]));
    case 'mode':
      return change(existing('FILE', 'FOLDER', 'SPECIAL'), (inode) => void (inode.mode = mode));
    case 'owner':
      return change(any, (inode) => void Object.assign(inode, { uid, gid }));
    case 'touch':
      return change(file, () => [['utime', file]]);
    case 'attribute': {
      const path = existing('FILE', 'FOLDER');
      return change(path, ({ attributes }) => {
        if (attribute in attributes && byte > 1)
          return (delete attributes[attribute], [['removexattr', path, attribute]]);
        // A long one does not fit in the inode, and gets a block.
        return [['setxattr', path, attribute, (attributes[attribute] = `${byte}`.repeat(length % 400))]];
      });
    }
    case 'remove':
      return any ? remove(any) : [];
    case 'rename':
      return move(any, fresh);
    case 'remove root':
      return remove(root);
    case 'empty root':
      return create(root, ['mkdir', root], { type: 'FOLDER', mode: 0o755, uid: 0, gid: 0 });
    case 'move root':
      return move(files.has(root) && root, fresh);
    case 'replace root':
      return move(any, root);
  }
}

const COMMON = ['file', 'folder', 'hard link', 'symbolic link', 'overwrite', 'mode', 'owner', 'attribute', 'rename'];
const RARE = ['pipe', 'truncate', 'touch', 'remove', 'remove root', 'empty root', 'move root', 'replace root'];
const number = fc.nat(9999);
const anEdit = fc.record({
  kind: fc.constantFrom(...COMMON, ...COMMON, ...COMMON, ...RARE, 'file', 'remove'),
  root: fc.constantFrom(...ROOTS.slice(1)),
  name: fc.constantFrom(...NAMES),
  ...{ which: number, where: number, byte: fc.nat(3) },
  offset: fc.constantFrom(0, 1, 4095, 4096, 300_000),
  length: fc.constantFrom(0, 1, 70, 399, 4096, 70_000),
  mode: fc.constantFrom(0o644, 0o755, 0o600, 0, 0o4755, 0o2775, 0o1777),
  uid: fc.constantFrom(0, USER, 65534),
  gid: fc.constantFrom(0, USER, 12345),
});
const STEPS = {
  turn: 9,
  'reading turn': 1,
  'empty turn': 1,
  'write between turns': 2,
  hibernate: 1,
  name: 1,
  undo: 3,
  'take back': 2,
  restore: 1,
  fork: 2,
};
const aStep = fc.record({
  kind: fc.constantFrom(...Object.entries(STEPS).flatMap(([kind, weight]) => Array(weight).fill(kind))),
  ...{ who: number, which: number, upload: fc.boolean() },
  edits: fc.array(anEdit, { minLength: 1, maxLength: 10 }),
});

/** One case's computers, each with its model, and all their checkpoints. */
class World {
  computers = [];
  turns = [];
  checkpoints = [];
  #uploads = 0;

  constructor(taken) {
    this.taken = taken;
  }

  add(conversation, id, files) {
    this.computers.push({ conversation, id, files: structuredClone(files), turns: [], replaced: [] });
  }

  async take(step) {
    const computer = pick(this.computers, step.who);
    const { kind, which } = step;
    const workspace = casulo.computer(computer.id);
    if (kind === 'turn') await this.turn(computer, (turn) => this.edit(computer, turn, step));
    else if (kind === 'reading turn') await this.turn(computer, (turn) => this.edit(computer, turn));
    else if (kind === 'empty turn') await this.turn(computer, () => {});
    else if (kind === 'write between turns') await this.edit(computer, workspace, step);
    else if (kind === 'hibernate') await api.computers.hibernateComputer({ computerId: computer.id });
    else if (kind === 'name') {
      const { name } = await workspace.checkpoint(`${computer.id} ${this.checkpoints.length}`);
      this.remember({ name }, computer);
    } else if (kind === 'undo' && computer.turns.length > 0) {
      const { id, before } = pick(computer.turns, which);
      await this.goBack(computer, before, casulo.undo(id));
    } else if (kind === 'take back' && this.computers.some(({ replaced }) => replaced.length > 0)) {
      const undone = pick(
        this.computers.filter(({ replaced }) => replaced.length > 0),
        step.who,
      );
      const { ref, files } = pick(undone.replaced, which);
      await this.goBack(undone, files, casulo.restore(ref));
    } else if (kind === 'restore' && this.checkpoints.length > 0) {
      const { ref, files } = pick(this.checkpoints, which);
      await this.goBack(computer, files, casulo.restore(ref, computer.conversation));
    } else if (kind === 'fork' && this.checkpoints.length > 0) {
      const { ref, files } = pick(this.checkpoints, which);
      const conversation = cluster.conversation(computer.conversation.agentId);
      this.add(conversation, (await casulo.fork(ref, conversation)).id, files);
    } else return;
    this.taken.add(kind);
  }

  async turn(computer, work) {
    const before = structuredClone(computer.files);
    const id = await casulo.turn(computer.conversation, async (turn) => (await work(turn), turn.id));
    this.remember({ beforeTurn: id }, { files: before });
    const turn = { id, before, after: this.remember({ afterTurn: id }, computer).files };
    for (const { turns } of [this, computer]) turns.push(turn);
  }

  async edit({ files }, workspace, { edits = [], upload } = {}) {
    // It is the quickest way to write, so the likeliest to get into a checkpoint that is still being taken.
    if (upload) {
      const path = `/workspace/upload ${++this.#uploads}`;
      await workspace.writeFile(path, path);
      files.set(path, { type: 'FILE', mode: 0o644, uid: USER, gid: USER, attributes: {}, data: Buffer.from(path) });
    }
    const calls = edits.flatMap((each) => {
      const calls = edit(files, each);
      if (calls.length > 0) this.taken.add(each.kind);
      return calls;
    });
    expect(await runEditor(workspace, calls)).toEqual(listingOf(files));
  }

  async goBack(computer, files, restoring) {
    computer.replaced.push(this.remember({ beforeRestore: (await restoring).restore.id }, computer));
    computer.files = structuredClone(files);
  }

  remember(ref, { files }) {
    this.checkpoints.push({ ref, files: structuredClone(files) });
    return this.checkpoints.at(-1);
  }

  /** Left to the end, since asking about a checkpoint waits for it, which would hide a race with the next step. */
  async check(pageSize) {
    for (const computer of this.computers) await this.turn(computer, (turn) => this.edit(computer, turn));
    for (const { id, before, after } of this.turns) {
      const changes = [];
      let pageToken;
      do {
        const page = await casulo.changes(id, { pageSize, pageToken });
        changes.push(...page.changes);
        pageToken = page.nextPageToken;
      } while (pageToken);
      expect(changes).toEqual(changesBetween(before, after));
    }
    for (const { ref, files } of this.checkpoints)
      for (const [path, { data }] of [...files].filter(([, { data }]) => data).slice(-2))
        expect(Buffer.compare(await casulo.readCheckpointFile(ref, path), data), path).toBe(0);
  }
}

test('random turns, undos and forks leave the files that a model predicts, and list its changes', async () => {
  const { agentId } = await cluster.conversationOf({ checkpoints: 100 });
  const image = await casulo.turn(cluster.conversation(), async (turn) => {
    const files = new Map();
    for (const [path, entry] of Object.entries(await runEditor(turn, [])).sort()) {
      const { hash, links, ...inode } = entry;
      // The overlay parts an image's hard links when one is changed, which the model does not.
      expect(links ?? 1).toBe(1);
      files.set(path, { ...inode, ...(hash && { data: Buffer.from(await turn.readFile(path)) }) });
    }
    return files;
  });
  expect([...image.keys()]).toEqual(expect.arrayContaining(ROOTS));

  const taken = new Set();
  const steps = fc.array(aStep, { minLength: 30, maxLength: 30 });
  const property = fc.asyncProperty(steps, fc.constantFrom(7, 1000), async (steps, pageSize) => {
    const [world, conversation] = [new World(taken), cluster.conversation(agentId)];
    world.add(conversation, undefined, image);
    const [first] = world.computers;
    await world.turn(first, (turn) => ((first.id = turn.computerId), world.edit(first, turn, steps[0])));
    for (const step of steps.slice(1)) await world.take(step);
    await world.check(pageSize);
    for (const { id } of world.computers) await api.computers.discardComputer({ computerId: id });
  });
  // Shrinking would take many minutes.
  await fc.assert(property, { numRuns: 4, endOnFailure: true, unbiased: true });
  expect([...taken].sort()).toEqual([...Object.keys(STEPS), ...COMMON, ...RARE].sort());
});

const DATABASES = ['delete-full', 'delete-off', 'wal-full', 'wal-off'];
const ACCOUNTS = 300;
/**
 * Moves money between accounts for ever. Its cache is so small that a transaction reaches the file before it commits.
 * It shows its progress in memory, where no checkpoint stops it.
 */
const WRITER = `import os, random, sqlite3, sys
name = sys.argv[1]
journal, synchronous = name.split('-')
db = sqlite3.connect(name, isolation_level=None)
db.executescript(f'''PRAGMA journal_mode = {journal}; PRAGMA synchronous = {synchronous};
  PRAGMA cache_size = 5; PRAGMA wal_autocheckpoint = 200;
  CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance, transfers, padding);
  CREATE INDEX by_padding ON accounts (padding);
  CREATE TABLE progress AS SELECT 0 AS commits;
  WITH ids (id) AS (SELECT 1 UNION SELECT id + 1 FROM ids LIMIT ${ACCOUNTS}) INSERT INTO accounts SELECT id, 0, 0, '' FROM ids''')
shown = os.open('/dev/shm/' + name, os.O_WRONLY | os.O_CREAT)
for commits in range(1, 10 ** 9):
    db.execute('BEGIN')
    for amount in [commits, -commits] * 10:
        db.execute('UPDATE accounts SET balance = balance + ?, transfers = transfers + 1, padding = randomblob(?) WHERE id = ?',
          (amount, random.randint(1, 3000), random.randint(1, ${ACCOUNTS})))
    db.execute('UPDATE progress SET commits = ?', (commits,))
    db.execute('COMMIT')
    os.pwrite(shown, b'%9d' % commits, 0)`;

/** Copies a database out with its journal, checks it, and says how far its writer had got. */
async function checkDatabase(name, read) {
  const path = join(mkdtempSync(join(cluster.folder, 'database-')), name);
  let interrupted = false;
  for (const suffix of ['', '-journal', '-wal']) {
    const data = await read(name + suffix).catch((error) => void expect(error.reason).toBe('FILE_NOT_FOUND'));
    if (data) writeFileSync(path + suffix, data);
    interrupted ||= suffix !== '' && data?.length > 0;
  }
  const database = new Database(path, { fileMustExist: true });
  try {
    expect(database.pragma('integrity_check', { simple: true }), name).toBe('ok');
    const commits = database.prepare('SELECT commits FROM progress').pluck().get();
    const totals = database.prepare('SELECT count(*), sum(balance), sum(transfers) FROM accounts').raw().get();
    expect(totals, name).toEqual([ACCOUNTS, 0, 20 * commits]);
    return { commits, interrupted };
  } finally {
    database.close();
  }
}

test('databases that are being written are whole in every checkpoint, and in a fork', async () => {
  const conversation = cluster.conversation();
  const computerId = await casulo.turn(conversation, async (turn) => {
    for (const name of DATABASES)
      (await turn.spawn(`exec python3 -c "$WRITER" ${name}`, { background: true, env: { WRITER } })).detach();
    await turn.exec(`until ${DATABASES.map((name) => `[ -s /dev/shm/${name} ]`).join(' && ')}; do sleep 0.02; done`);
    return turn.computerId;
  });
  const computer = casulo.computer(computerId);
  const progress = () =>
    Promise.all(DATABASES.map((name) => computer.readFile(`/dev/shm/${name}`, 'utf8').then(Number)));
  /** Returns counts that are past those of every checkpoint so far. A commit may not have been shown yet. */
  async function advance() {
    await computer.exec('true');
    const from = await progress();
    return until('every writer to commit', async () => {
      const now = await progress();
      return now.every((commits, at) => commits > from[at] + 1) && now;
    });
  }

  const checkpoints = [];
  for (let round = 0; round < 4; round++) {
    const least = await advance();
    await casulo.turn(conversation, async (turn) => {
      checkpoints.push({ ref: { beforeTurn: turn.id }, least });
      checkpoints.push({ ref: { name: `databases ${round}` }, least: await advance() });
      await turn.checkpoint(`databases ${round}`);
      checkpoints.push({ ref: { afterTurn: turn.id }, least: await advance() });
    });
    // Waits for that turn's last checkpoint.
    await api.checkpoints.listHistory({ computerId });
  }
  const last = await advance();
  await api.computers.hibernateComputer({ computerId });
  checkpoints.push({ ref: { name: (await computer.checkpoint('databases, hibernated')).name }, least: last });

  const { ref: forked } = checkpoints[5];
  const fork = casulo.computer((await casulo.fork(forked, cluster.conversation())).id);
  for (const [at, name] of DATABASES.entries()) {
    const found = [];
    for (const { ref } of checkpoints)
      found.push(await checkDatabase(name, (path) => casulo.readCheckpointFile(ref, path)));
    // Each has all that was committed before it, and the writer went on after it.
    const order = checkpoints.flatMap(({ least }, index) => [least[at] - 0.5, found[index].commits]);
    expect(order, name).toEqual(order.toSorted((a, b) => a - b));
    expect(
      found.map(({ interrupted }) => interrupted),
      name,
    ).toContain(true);
    expect(await checkDatabase(name, (path) => fork.readFile(path))).toEqual(found[5]);
  }
});
