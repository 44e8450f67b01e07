import { createHash, randomBytes } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, readlinkSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { ChangeKind, FileType } from 'casulo';
import { describe, expect, test } from 'vitest';
import { outsideClient } from './harness/outside-client.js';
import { CASULO, Program, run } from './harness/programs.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

let cluster, turn;
useCluster({}, async (started) => {
  cluster = started;
  turn = await cluster.casulo.beginTurn(cluster.conversation());
});

const drafts = async () => (await turn.exec('find . -name ".casulo-*" -size +0')).stdout;

test('a 200 MiB file goes in and out with the same hash, in bounded memory', async () => {
  const daemons = [cluster.coordinator, cluster.nodes[0]];
  const before = daemons.map((daemon) => daemon.peakBytes);
  const [sent, received] = [createHash('sha256'), createHash('sha256')];
  async function* content() {
    for (let count = 0; count < 200; count++) {
      const data = randomBytes(MIB);
      sent.update(data);
      yield data;
    }
  }
  expect(await turn.writeFile('big', content())).toBe(200 * MIB);
  for await (const data of turn.readFileStream('/workspace/big')) received.update(data);
  const hash = sent.digest('hex');
  expect([received.digest('hex'), (await turn.exec('sha256sum big && rm big')).stdout]).toEqual([
    hash,
    `${hash}  big\n`,
  ]);
  for (const [index, daemon] of daemons.entries()) expect(daemon.peakBytes - before[index]).toBeLessThan(100 * MIB);
});

test('uploads, input, downloads and output at once do not block each other', async () => {
  const data = randomBytes(16 * MIB);
  await turn.writeFile('down', data);
  const [up, down, through] = await Promise.all([
    turn.writeFile('up', data),
    turn.readFile('down'),
    turn.exec('tee /dev/stderr | md5sum', { stdin: data }),
  ]);
  expect([up, down.equals(data), through.exitCode]).toEqual([data.length, true, 0]);
  expect(through.stdout).toContain(createHash('md5').update(data).digest('hex'));
  await turn.exec('rm up down');
});

test('new files and folders belong to the user, and a replaced file keeps its mode, owner and links', async () => {
  await turn.writeFile('a/b/empty', '');
  await turn.exec(
    'echo old > tool; chmod 750 tool; ln -s tool link; ln -s later dangling; echo x | sudo tee /etc/owned',
  );
  for (const path of ['link', 'dangling', '/etc/owned']) await turn.writeFile(path, 'echo new');
  const { stdout } = await turn.exec('stat -c "%n %U %a %F" a a/b/empty tool link later /etc/owned; ./tool');
  expect(stdout.trim().split('\n')).toEqual([
    'a user 755 directory',
    'a/b/empty user 644 regular empty file',
    'tool user 750 regular file',
    'link user 777 symbolic link',
    'later user 644 regular file',
    '/etc/owned root 644 regular file',
    'new',
  ]);
  expect(await turn.readFile('a/b/empty', 'utf8')).toBe('');
});

test('~ is the home folder', async () => {
  await turn.writeFile('~/note', 'home');
  expect((await turn.exec('cat note ~/note', { cwd: '~' })).stdout).toBe('homehome');
});

test('files are listed, described, read in part, moved and removed', async () => {
  await turn.makeFolder('ops/deep/er');
  await turn.makeFolder('ops');
  await turn.writeFile('ops/digits', '0123456789', { mode: 0o600 });
  await turn.exec('ln -s digits ops/link; mkfifo ops/pipe; mkdir many; cd many; seq 1000 | xargs touch');
  expect((await turn.list('ops')).map(({ name, type, mode, linkTarget }) => [name, type, mode, linkTarget])).toEqual([
    ['deep', FileType.FOLDER, 0o755, ''],
    ['digits', FileType.FILE, 0o600, ''],
    ['link', FileType.LINK, 0o777, 'digits'],
    ['pipe', FileType.SPECIAL, 0o644, ''],
  ]);
  expect(await turn.list('many')).toHaveLength(1000);
  await turn.setMode('ops/digits', 0o755);
  expect(await turn.stat('ops/link', { followLinks: true })).toMatchObject({
    path: '/workspace/ops/link',
    sizeBytes: 10,
    mode: 0o755,
    uid: 1000,
  });
  const ranges = [{ offset: 2, length: 3 }, { offset: 8 }, { length: 0 }, { offset: 99 }, { offset: 9, length: 5 }];
  expect((await Promise.all(ranges.map((range) => turn.readFile('ops/digits', range)))).map(String)).toEqual([
    '234',
    '89',
    '',
    '',
    '9',
  ]);

  expect((await refusal(turn.move('ops/digits', 'ops/link'))).reason).toBe('FILE_EXISTS');
  expect((await refusal(turn.move('ops', 'ops/deep/inside'))).reason).toBe('INVALID_ARGUMENT');
  expect((await refusal(turn.move('ops/none', 'ops/new/name'))).reason).toBe('FILE_NOT_FOUND');
  expect((await refusal(turn.remove('ops/deep'))).reason).toBe('FOLDER_NOT_EMPTY');
  expect((await refusal(turn.makeFolder('ops/digits'))).reason).toBe('NOT_A_FOLDER');
  expect((await refusal(turn.list('ops/digits'))).reason).toBe('NOT_A_FOLDER');
  await turn.remove('ops/link');
  await turn.move('ops/digits', '/dev/shm/other/disk');
  await turn.move('/dev/shm/other/disk', 'ops/pipe', { overwrite: true });
  await turn.remove('ops/deep', { recursive: true });
  expect((await turn.list('ops')).map(({ name, mode }) => [name, mode])).toEqual([['pipe', 0o755]]);
  expect((await refusal(turn.remove('ops/deep', { recursive: true }))).reason).toBe('FILE_NOT_FOUND');
});

test('a file can belong to root and have attributes, which only a call for details shows', async () => {
  const attributes = { 'user.author': 'João', 'user.empty': '' };
  await turn.writeFile('owned/by/root', 'x', { user: 'root', attributes });
  await turn.exec('cd owned; sudo ln -s by/root link; sudo ln -s nowhere broken; sudo chown -h 4242 broken');
  expect((await turn.stat('owned/by/root')).details).toBeUndefined();
  const root = { owner: 'root', group: 'root' };
  const listed = await turn.list('owned', { depth: 2, details: true });
  expect(listed.map(({ name, details }) => [name, details])).toEqual([
    ['broken', { owner: '4242', group: 'root', attributes: {} }],
    ['by', { ...root, attributes: {} }],
    ['root', { ...root, attributes }],
    ['link', { ...root, attributes: {}, target: listed[2] }],
  ]);

  const tooMany = Object.fromEntries(Array.from({ length: 300 }, (_, at) => [`user.${at}`, 'v']));
  const refused = [
    ['INVALID_ARGUMENT', { 'trusted.overlay.opaque': 'y' }],
    ['INVALID_ARGUMENT', { 'user.long': 'x'.repeat(4096) }],
    ['FILE_FAILED', tooMany],
  ];
  for (const [reason, given] of refused) {
    const first = { computerId: turn.computerId, path: 'owned/by/root', attributes: given };
    expect((await refusal(cluster.api.files.writeFile([first]))).reason).toBe(reason);
  }
  expect(await turn.stat('owned/by/root', { details: true })).toMatchObject({ sizeBytes: 1, details: { attributes } });

  await turn.exec('sudo kill $(grep -l ^casulo-attributes /proc/*/cmdline | cut -d/ -f3)');
  await turn.writeFile('owned/by/root', 'again');
  const { details } = await until('a new helper', () =>
    turn.stat('owned/by/root', { details: true }).catch(() => undefined),
  );
  expect(details).toEqual({ ...root, attributes: {} });
});

test('a watch tells of changes, in new folders too, and leaves out what it is told to', async () => {
  await turn.makeFolder('watched');
  const stop = new AbortController();
  const messages = await turn.watchFolder('watched', {
    recursive: true,
    ignoreNames: ['node_modules'],
    signal: stop.signal,
  });
  const seen = [];
  const watching = (async () => {
    for await (const { changes } of messages) seen.push(...changes);
  })();
  const sees = (kind, path) =>
    until(`${kind} ${path}`, () => seen.some((change) => change.kind === kind && change.path === path));
  expect((await turn.exec('mkdir -p watched/node_modules/x watched/src')).exitCode).toBe(0);
  await turn.writeFile('watched/src/a ç.txt', 'one');
  await sees(ChangeKind.CREATED, 'src/a ç.txt');
  await turn.exec('echo two >> watched/src/a*');
  await sees(ChangeKind.MODIFIED, 'src/a ç.txt');
  await turn.remove('watched/src', { recursive: true });
  await sees(ChangeKind.REMOVED, 'src');
  stop.abort();
  await watching;
  expect(new Set(seen.map(({ path }) => path))).toEqual(new Set(['src', 'src/a ç.txt']));
});

test('cp -r carries a folder in and out with its modes and links, and nothing leads outside it', async () => {
  const local = (...parts) => join(cluster.folder, ...parts);
  const cp = (...args) => cluster.cli(['cp', ...args], { cwd: cluster.folder });
  const data = randomBytes(3 * MIB);
  mkdirSync(local('site/empty'), { recursive: true });
  mkdirSync(local('site/-a ç'));
  writeFileSync(local('site/-a ç/run'), data, { mode: 0o750 });
  symlinkSync('-a ç/run', local('site/link'));
  const there = `${turn.info.conversationId}:`;
  expect((await cp('site', there)).stderr).toContain('Give -r');
  expect(await cp('-r', 'site', there)).toMatchObject({ code: 0, stderr: '' });
  expect(await turn.stat('site/link', { followLinks: true })).toMatchObject({
    mode: 0o750,
    uid: 1000,
    sizeBytes: data.length,
  });

  await turn.exec('cd site; mkfifo pipe; ln -s /etc out; ln -s ../.. up; cp link sly; chmod u+s sly');
  expect((await turn.exec('cd site; readlink out up; stat -c %a sly')).stdout).toBe('/etc\n../..\n4750\n');
  const { code, stderr } = await cp('-r', `${there}site`, 'back');
  expect([code, stderr]).toEqual([0, expect.stringMatching(/left out.*pipe/)]);
  expect(readFileSync(local('back/link')).equals(data)).toBe(true);
  expect([readlinkSync(local('back/link')), statSync(local('back/sly')).mode & 0o7777]).toEqual(['-a ç/run', 0o750]);
  expect(readdirSync(local('back')).sort()).toEqual(['-a ç', 'empty', 'link', 'sly']);
});

test('a write whose source fails changes nothing', async () => {
  await turn.writeFile('kept', 'old');
  const failure = new Error('the source broke');
  for (const path of ['kept', 'never/made']) {
    async function* content() {
      yield 'new';
      await until('the draft', drafts);
      throw failure;
    }
    expect(await refusal(turn.writeFile(path, content()))).toBe(failure);
    await until('the draft to go', async () => !(await drafts()));
  }
  expect((await turn.exec('cat kept; ls never')).stdout).toBe('old');
});

test('a write that an outside client cancels after `more` changes nothing', async () => {
  const { services, metadata, close } = outsideClient(cluster);
  const call = services.FileService.writeFile(metadata, () => {});
  call.write({ computerId: turn.computerId, path: 'cancelled', data: Buffer.from('half'), more: true });
  await until('the draft', drafts);
  call.cancel();
  await until('the draft to go', async () => !(await drafts()));
  close();
  expect((await refusal(turn.readFile('cancelled'))).reason).toBe('FILE_NOT_FOUND');
});

test('only the last message of a write may lack `more`', async () => {
  const write = (...mores) =>
    cluster.api.files.writeFile(
      mores.map((more) => ({ computerId: turn.computerId, path: 'marked', data: Buffer.alloc(65_536), more })),
    );
  await turn.writeFile('marked', 'old');
  for (const mores of [
    [false, false, false, false, false],
    [true, false, true, false],
  ]) {
    expect(await refusal(write(...mores))).toMatchObject({
      reason: 'INVALID_ARGUMENT',
      message: expect.stringContaining('Set more'),
    });
  }
  expect((await refusal(write(true, true))).reason).toBe('WRITE_INCOMPLETE');
  await until('the drafts to go', async () => !(await drafts()));
  expect(await turn.readFile('marked', 'utf8')).toBe('old');
  expect([await write(false), await write(true, false)]).toEqual([{ sizeBytes: 65_536 }, { sizeBytes: 131_072 }]);
});

test('a character that falls across two pieces of a stream is written whole', async () => {
  await turn.writeFile('split', Readable.from('a🙂b'.split('')));
  expect(await turn.readFile('split', 'utf8')).toBe('a🙂b');
});

describe('names that are not UTF-8', () => {
  const [GRAVE, ACUTE] = ['a\0e8', 'a\0e9'];
  const bash = async (line) => (await turn.exec(`export LC_ALL=C; ${line}`)).stdout;
  /** Every entry below a folder, with its type, mode, links, time and content. */
  const FINGERPRINT = `{ find . -mindepth 1 -printf '%p %y %m %l\\0'; find . -type f -printf '%p %n %Ts\\0'; find . -type f -exec md5sum -z {} +; } | sort -z | base64 -w0`;

  test('are listed, and work in every call', async () => {
    await bash(String.raw`mkdir d; echo 1 >d/$'a\xe8'; echo 2 >d/$'a\xe9'; echo 3 >d/a�; ln -s $'a\xe9' d/link`);
    const listed = await turn.list('d');
    expect(listed.map(({ name, linkTarget }) => [name, linkTarget])).toEqual([
      [GRAVE, ''],
      [ACUTE, ''],
      ['a�', ''],
      ['link', ACUTE],
    ]);
    expect((await Promise.all(listed.map(({ path }) => turn.readFile(path)))).join('')).toBe('1\n2\n3\n2\n');
    await turn.writeFile('d/link', 'through');
    await turn.setMode(`d/${ACUTE}`, 0o600);
    expect(await turn.stat(`d/${ACUTE}`)).toMatchObject({ name: ACUTE, sizeBytes: 7, mode: 0o600 });
    await turn.makeFolder('d/\0ff/\0fe');
    await turn.writeFile('d/\0fd/\0fc', 'new');
    await turn.move(`d/${GRAVE}`, '/dev/shm/\0e8');
    await turn.move('/dev/shm/\0e8', 'd/\0ff/\0fe/\0e8');
    expect(await bash(String.raw`cat d/$'\xff/\xfe/\xe8' d/$'\xfd/\xfc'; stat -c ' %U' d/$'\xff'`)).toBe(
      '1\nnew user\n',
    );
    await turn.remove('d/\0ff', { recursive: true });
    await turn.remove(`d/${ACUTE}`);
    expect((await turn.list('d')).map(({ name }) => name)).toEqual(['\0fd', 'a�', 'link']);
    for (const path of ['a\0', 'a\x002fb', 'a\0E8'])
      expect((await refusal(turn.stat(path))).reason).toBe('INVALID_ARGUMENT');
  });

  test('work as the folder of a command', async () => {
    await bash(String.raw`mkdir $'cwd\xe8'; echo here >$'cwd\xe8/note'`);
    expect((await turn.exec('cat note "$PWD/note"', { cwd: 'cwd\0e8' })).stdout).toBe('here\nhere\n');
  });

  test('are watched', async () => {
    await bash(String.raw`mkdir $'w\\\xe8'`);
    const stop = new AbortController();
    const options = { recursive: true, ignoreNames: [ACUTE], signal: stop.signal };
    const messages = await turn.watchFolder('w\\\0e8', options);
    await bash(String.raw`cd $'w\\\xe8'; mkdir $'\xff'; touch $'\xff/a\xe9' $'\xff/a\xe8' .casulo-mine`);
    const seen = new Set();
    for await (const { changes } of messages) {
      for (const { path } of changes) if (seen.add(path).size === 3) stop.abort();
    }
    expect([...seen].sort()).toEqual(['\0ff', `\0ff/${GRAVE}`, '.casulo-mine']);
  });

  test('are copied out and in, as are all other odd names', async () => {
    await bash(String.raw`mkdir odd; cd odd; long=$(printf '\xe9%.0s' {1..255}); mkdir -p "$long/$long" $'\xff'
      count=0
      for name in $'a\xe8' $'a\xe9' a� %e8 %25 $'new\nline' '..\up' c:d é $'e\xcc\x81' $'\xef\xbb\xbf' ' ' -rf; do
        count=$((count + 1)); echo $count | tee "./$name" >"$long/$long/$name"
      done
      ln -s $'../a\xe8' $'\xff/\xfe'; ln -s "$long/$long/a"$'\xe9' far; ln $'a\xe9' $'\xff/hard\xe9'
      touch -d 2001-02-03 ./%25`);
    const local = join(cluster.folder, 'odd');
    const original = await bash(`cd odd; ${FINGERPRINT}`);
    // One record for each of the 32 entries, and two more for each of the 27 files among them.
    expect(Buffer.from(original, 'base64').filter((byte) => byte === 0)).toHaveLength(32 + 2 * 27);
    // The second copy replaces the first.
    for (let copy = 0; copy < 2; copy++) expect(await turn.copyOut('odd', local)).toEqual([]);
    expect(await run('bash', ['-c', `export LC_ALL=C; cd "$0"; ${FINGERPRINT}`, local])).toBe(original);
    await turn.copyIn(local, 'odd-again');
    expect(await bash(`cd odd-again; ${FINGERPRINT}`)).toBe(original);
  });

  test('are shown and taken by the command, as bash spells them', async () => {
    await bash(String.raw`mkdir typed; echo 1 >typed/$'a\xe8'; echo 2 >typed/$'a\xe9'`);
    const env = { CASULO_DATA_DIR: cluster.dataDir, CASULO, NODE: process.execPath, ID: turn.info.conversationId };
    const script = String.raw`casulo() { "$NODE" "$CASULO" "$@"; }
      casulo files ls $ID typed | grep -o '[^ ]*$'
      casulo cp $ID:typed/$'a\xe9' . && cat $'a\xe9'
      casulo cp $'a\xe9' $ID:typed/$'b\xe9'
      casulo exec $ID -- cat typed/$'a\xe8' typed/$'b\xe9'
      casulo exec $'user\xe8' -- true 2>&1`;
    const { stdout } = await new Program('bash', ['-c', script], { env, cwd: cluster.folder }).finish();
    expect(stdout.split('\n')).toEqual([
      'NAME',
      "$'a\\xe8'",
      "$'a\\xe9'",
      '2',
      '1',
      '2',
      expect.stringMatching(/conversation_id .*not UTF-8/),
      '',
    ]);
  });
});

test('a write is refused if its turn ends before it does', async () => {
  const other = await cluster.casulo.beginTurn(cluster.conversation());
  async function* content() {
    yield 'late';
    await other.end();
  }
  expect((await refusal(other.writeFile('file', content()))).reason).toBe('TURN_ENDED');
  expect((await refusal(other.readFile('file'))).reason).toBe('FILE_NOT_FOUND');
});

test.each([
  ['readFile', 'missing', 'FILE_NOT_FOUND'],
  ['readFile', '/workspace', 'NOT_A_FILE'],
  ['readFile', 'fifo', 'NOT_A_FILE'],
  ['readFile', '/dev/zero', 'NOT_A_FILE'],
  ['readFile', 'loop', 'FILE_FAILED'],
  ['writeFile', '/workspace', 'NOT_A_FILE'],
  ['writeFile', 'folder/', 'NOT_A_FILE'],
  ['writeFile', 'fifo', 'NOT_A_FILE'],
  ['writeFile', 'loop', 'FILE_FAILED'],
  ['writeFile', '/etc/passwd/below', 'NOT_A_FOLDER'],
  ['writeFile', '/opt/casulo/guest.cjs', 'PERMISSION_DENIED'],
  ['writeFile', 'x'.repeat(300), 'INVALID_ARGUMENT'],
])('%s of %s is refused with %s', async (method, path, reason) => {
  await turn.exec('mkfifo fifo; ln -s loop loop');
  const error = await refusal(method === 'readFile' ? turn.readFile(path) : turn.writeFile(path, 'data'));
  expect([error.reason, error.message]).toEqual([reason, expect.stringContaining(path.slice(0, 4))]);
});
