import { createHash, randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { outsideClient } from './harness/outside-client.js';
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

test('a write that an outside client cancels changes nothing, though it never says `more`', async () => {
  const { services, metadata, close } = outsideClient(cluster);
  for (let attempt = 0; attempt < 10; attempt++) {
    const call = services.FileService.writeFile(metadata, () => {});
    call.write({ computerId: turn.computerId, path: 'cancelled', data: Buffer.from('half') });
    await until('the draft', drafts);
    call.cancel();
    await until('the draft to go', async () => !(await drafts()));
  }
  close();
  expect((await refusal(turn.readFile('cancelled'))).reason).toBe('FILE_NOT_FOUND');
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
