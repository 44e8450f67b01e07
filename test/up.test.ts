import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { Casulo, subscribeToEvents } from 'casulo';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { containersLabelled, docker, removeContainers, scratchFolder } from './harness/cluster.js';
import { loopFilesUnder, poolsGone, releaseImages } from './harness/disks.js';
import { CASULO, freePort, Program, runCasulo, startCasulo } from './harness/programs.js';
import { refusal, until } from './harness/wait.js';

const ANY_PORTS = ['--listen', '127.0.0.1:0', '--http-listen', '127.0.0.1:0'];
let folder, programs, nodeIds;
beforeEach(() => {
  [folder, programs, nodeIds] = [scratchFolder(), [], new Set()];
});
afterEach(async () => {
  await Promise.all(programs.map((program) => program.stop()));
  for (const id of nodeIds) await removeContainers(`casulo.node=${id}`);
  await poolsGone(folder);
  releaseImages([...nodeIds]);
  rmSync(folder, { recursive: true, force: true });
});

const cli = (dataDir, ...args) => runCasulo(args, { env: { CASULO_DATA_DIR: dataDir } });
const connectionOf = (dataDir) => JSON.parse(readFileSync(join(dataDir, 'connection.json'), 'utf8'));

function started(program) {
  programs.push(program);
  return program.says('is ready', 150_000);
}
const up = (dataDir, ...flags) => started(startCasulo(['up', '--data-dir', dataDir, ...ANY_PORTS, ...flags]));

async function hello(dataDir, line) {
  const { stdout, stderr } = await cli(dataDir, 'exec', 'hello', '--', line);
  const [computer] = JSON.parse((await cli(dataDir, 'ls', '--json')).stdout);
  nodeIds.add(computer.nodeId);
  return {
    id: computer.id,
    output: stdout + stderr,
    containers: () => containersLabelled(`casulo.computer=${computer.id}`),
  };
}

test('several up run at once; each keeps its computers when it stops or is killed, until `down`', async () => {
  // Far longer than a unix socket's path may be.
  const [one, two] = [join(folder, 'a b:ç', 'deep'.repeat(40)), join(folder, 'two')];
  const [first, second] = await Promise.all([up(one), up(two)]);
  expect(statSync(join(one, 'connection.json')).mode & 0o777).toBe(0o600);
  const connection = connectionOf(one);
  expect(Object.keys(connection)).toEqual(['address', 'token', 'natsUrl', 'natsToken', 'httpUrl', 'dockerHost']);
  expect(connection.token).not.toBe(connectionOf(two).token);
  expect(await (await fetch(`${connection.httpUrl}/healthz`)).text()).toBe('ok\n');
  expect((await refusal(subscribeToEvents({ natsUrl: connection.natsUrl }))).message).toContain('Authorization');
  const [mine, theirs] = [await hello(one, 'sleep 600 & uname'), await hello(two, 'sleep 600 & uname')];
  expect(mine.output).toBe('Linux\n');
  expect((await cli(one, 'up', ...ANY_PORTS)).stderr).toContain('Another Casulo is running');
  expect(connectionOf(one)).toEqual(connection);

  expect([await first.stop('SIGINT'), first.stderr, existsSync(join(one, 'connection.json'))]).toEqual([0, '', false]);
  await second.stop('SIGKILL');
  const [again] = await Promise.all([up(one), up(two)]);
  expect(connectionOf(one)).toMatchObject({ token: connection.token, natsUrl: connection.natsUrl });
  for (const dataDir of [one, two]) expect((await hello(dataDir, 'pgrep -xc sleep')).output).toBe('1\n');

  expect(existsSync(join(one, 'pool.xfs'))).toBe(true);
  await again.stop();
  const backup = join(folder, 'backup');
  await cli(one, 'backup', backup);
  expect((await cli(one, 'restore', backup)).stderr).toContain('move coordinator.db* out of it');
  for (const name of readdirSync(one)) if (name.startsWith('coordinator.db')) rmSync(join(one, name));
  expect((await cli(one, 'restore', backup)).code).toBe(0);
  const restored = await up(one);
  expect((await hello(one, 'pgrep -xc sleep')).output).toBe('1\n');
  await restored.stop();
  expect((await cli(one, 'down')).stdout).toBe('Discarded 1 computer.\n');
  expect([existsSync(join(one, 'pool.xfs')), loopFilesUnder(one)]).toEqual([false, []]);
  expect([(await mine.containers()).length, (await theirs.containers()).length]).toEqual([0, 1]);
  expect((await cli(two, 'down')).stdout).toBe('Discarded 1 computer.\n');
  expect(await theirs.containers()).toEqual([]);
});

test('down keeps named checkpoints and environments, and with --all leaves no disk', async () => {
  const running = await up(folder);
  await hello(folder, 'echo mine >note');
  expect((await cli(folder, 'checkpoint', 'create', 'hello', 'kept')).code).toBe(0);
  expect((await cli(folder, 'agent', 'put', 'scripted', '--setup', 'touch made')).code).toBe(0);
  expect((await cli(folder, 'agent', 'put', 'copied', '--checkpoint', 'kept')).code).toBe(0);
  expect((await cli(folder, 'down')).stdout).toMatch(
    /^Discarded 1 computer.\nKept 1 named checkpoint and 2 env.*--all/,
  );
  expect((await cli(folder, 'checkpoint', 'cat', 'kept', 'note')).stdout).toBe('mine\n');

  await running.stop();
  const key = join(folder, 'moved key');
  renameSync(join(folder, 'secrets-key'), key);
  expect((await cli(folder, 'down', '--all', '--secrets-key-file', key)).stdout).toMatch(
    /Deleted 1 named checkpoint and 2 environments.*casulo agent put scripted --setup 'touch made'\n$/s,
  );
  expect([existsSync(join(folder, 'pool.xfs')), loopFilesUnder(folder)]).toEqual([false, []]);
  expect(await containersLabelled(`casulo.node=${[...nodeIds][0]}`)).toEqual([]);
});

test('the containers of a deleted data folder are reported and stopped, and one that holds files is removed only when asked', async () => {
  const [lost, other] = [join(folder, 'lost'), join(folder, 'other')];
  const [first] = await Promise.all([up(lost, '--warm', '0'), up(other, '--warm', '0')]);
  const [spent, theirs] = [await hello(lost, 'true'), await hello(other, 'true')];
  // As version 0.1 made them.
  const orphan = { id: `c${process.pid}`, containers: () => containersLabelled(`casulo.computer=${orphan.id}`) };
  const old = await docker.createContainer({
    name: `casulo-${orphan.id}`,
    Image: 'casulo/computer:1cpu-512mb',
    Cmd: ['sh', '-c', 'echo mine >kept; exec sleep 600'],
    Labels: { 'casulo.computer': orphan.id, 'casulo.node': [...nodeIds][0] },
    HostConfig: { Binds: [`${lost}/guest:/opt/casulo:ro`] },
  });
  await old.start();
  const state = async ({ containers }) => (await containers()).map(({ State }) => State);
  const listed = async () => {
    const all = JSON.parse((await cli(lost, 'orphans', 'ls', '--json')).stdout);
    return all.filter(({ dataDir }) => dataDir.startsWith(folder)).map(({ name, running }) => [name, running]);
  };
  const reported = async (dataDir) => {
    const casulo = new Casulo({ dataDir });
    return (await casulo.api.fleet.listNodes({}).finally(() => casulo.close())).nodes[0].orphans;
  };
  const name = `casulo-${orphan.id}`;
  await first.stop();
  rmSync(lost, { recursive: true });
  expect(new Set(await listed())).toEqual(new Set([name, `casulo-${spent.id}`].map((each) => [each, true])));

  const second = await up(lost, '--warm', '0');
  const successor = await hello(lost, 'true');
  expect(await Promise.all([spent, orphan, theirs, successor].map(state))).toEqual([
    [],
    ['exited'],
    ['running'],
    ['running'],
  ]);
  expect([await listed(), await reported(lost), await reported(other)]).toEqual([[[name, false]], 1, 0]);
  expect(second.stderr).toContain(name);
  expect((await cli(lost, 'node', 'ls')).stdout).toContain('No node agent knows 1 container');
  expect((await cli(lost, 'doctor')).stdout).toMatch(/warn +orphans .*casulo orphans ls/);
  const archive = await docker.getContainer(name).getArchive({ path: '/workspace/kept' });
  expect(String(await archive.toArray())).toContain('mine');

  const refused = await cli(lost, 'orphans', 'rm', name, `casulo-${theirs.id}`);
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringContaining(`casulo-${theirs.id}" is not an orphan`)]);
  expect(await state(orphan)).toEqual(['exited']);
  expect((await cli(lost, 'orphans', 'rm', name)).stdout).toBe('Removed 1 container, files included.\n');
  expect([await state(orphan), await state(theirs)]).toEqual([[], ['running']]);
  await until('the node to notice', async () => (await reported(lost)) === 0);
});

test("rules are set by an nft that reads no socket, like Ubuntu 24.04's", async () => {
  const real = execFileSync('sh', ['-c', 'PATH=$PATH:/usr/sbin; command -v nft'], { encoding: 'utf8' }).trim();
  const fussy = `#!/bin/sh\necho >"$0.used"\n[ -S /dev/stdin ] && echo 'Not a regular file' >&2 && exit 1\nexec ${real} "$@"\n`;
  writeFileSync(join(folder, 'nft'), fussy, { mode: 0o755 });
  const env = { PATH: `${folder}:${process.env.PATH}` };
  await started(startCasulo(['up', '--data-dir', folder, ...ANY_PORTS, '--warm', '0'], { env }));
  expect((await hello(folder, 'echo started')).output).toBe('started\n');
  expect(existsSync(join(folder, 'nft.used'))).toBe(true);
});

test('up starts its NATS again when that is killed', async () => {
  const { child } = await up(folder);
  const [natsPid] = readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, 'utf8').split(' ');
  expect(readFileSync(`/proc/${natsPid}/comm`, 'utf8')).toBe('nats-server\n');
  process.kill(Number(natsPid), 'SIGKILL');
  await hello(folder, 'true');
  const events = await until('NATS', () =>
    subscribeToEvents({ ...connectionOf(folder), since: new Date(0) }).catch(() => undefined),
  );
  const types = [];
  for await (const { type } of events) if (types.push(type) === 4) break;
  expect(types).toEqual(['node.joined', 'computer.created', 'turn.began', 'turn.ended']);
});

test('with certificates, both daemons speak TLS, and plaintext is refused', async () => {
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext'.split(' ');
  const certify = (names) =>
    execFileSync('openssl', [...request, `subjectAltName=${names}`, '-keyout', key, '-out', cert], { stdio: 'ignore' });
  certify('IP:127.0.0.1');
  const common = ['--data-dir', folder, '--tls-cert', cert, '--tls-key', key, '--tls-ca', cert];
  const [nats, nodes] = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
  await started(startCasulo(['coordinator', ...common, ...ANY_PORTS, '--nats-url', nats, '--node-listen', nodes]));
  await started(startCasulo(['node-agent', '--data-dir', folder, '--coordinator', nodes]));
  expect((await hello(folder, 'echo private')).output).toBe('private\n');
  const { address, token } = connectionOf(folder);
  const plain = new Casulo({ address, token, retryForMs: 0 });
  expect((await refusal(plain.api.agents.listSizes({}))).reason).toBe('TLS_REQUIRED');
  plain.close();

  // This certificate names no address of this machine, as a public one would not.
  certify('DNS:casulo.example');
  await up(join(folder, 'up'), ...common.slice(2));
  const misnamed = new Casulo({ ...connectionOf(join(folder, 'up')), tls: { ca: readFileSync(cert) }, retryForMs: 0 });
  expect((await refusal(misnamed.api.agents.listSizes({}))).message).toContain('does not match');
  misnamed.close();
  expect((await hello(join(folder, 'up'), 'echo private')).output).toBe('private\n');
});

test.each([
  ['an unknown flag', ['--idle-timeot', '5s'], {}, 'Did you mean --idle-timeout'],
  ['a duration with no unit', ['--idle-timeout', '10'], {}, 'such as 500ms'],
  ['a bad variable', [], { CASULO_STOP_AFTER: 'soon' }, 'CASULO_STOP_AFTER'],
  ['timers that cannot keep a turn alive', ['--idle-timeout', '1m'], {}, 'at least 4 times --renewal-interval'],
  ['no renewal capacity', ['--renewal-capacity', '0'], {}, 'whole number'],
  ['plaintext off loopback', ['--listen', '0.0.0.0:0'], { CASULO_INSECURE: 'false' }, '--insecure'],
  ['half a certificate', ['--tls-cert', 'package.json'], {}, 'go together'],
  ['replicas on its one NATS', ['--nats-replicas', '3'], {}, 'needs --nats-url'],
  ['a file that holds no credentials', ['--nats-url', '127.0.0.1:1', '--nats-creds', 'package.json'], {}, 'nsc'],
  ['no engine', [], { DOCKER_HOST: 'unix:///nowhere.sock' }, 'No Docker engine answers at unix:///nowhere.sock'],
  ['a port in use', ['--http-listen', 'TAKEN'], {}, 'the port is in use'],
  ['a port in use for the API', ['--listen', 'TAKEN'], {}, 'Give --listen another address'],
])('%s gets one clear line from up, and nothing is made', async (_, flags, env, words) => {
  const port = await freePort();
  const squatter = createServer().listen(port, '127.0.0.1');
  const given = flags.map((flag) => flag.replace('TAKEN', `127.0.0.1:${port}`));
  const { code, stdout, stderr } = await runCasulo(['up', '--data-dir', join(folder, 'new'), ...ANY_PORTS, ...given], {
    env,
  });
  squatter.close();
  expect([code > 0, stdout, stderr]).toEqual([true, '', expect.stringContaining(words)]);
  expect(stderr).toMatch(/^casulo: .*\n(\(Did you mean.*\n)?$/);
  expect(existsSync(join(folder, 'new'))).toBe(false);
});

test('with nothing running, commands say so, and doctor says what is missing', async () => {
  expect(await cli(folder, 'ls')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Start it with "casulo up"'),
  });
  expect((await cli(folder, 'down')).stderr).toContain('holds no installation');
  const healthy = await cli(folder, 'doctor', '--json');
  expect([healthy.code, JSON.parse(healthy.stdout).find(({ check }) => check === 'images').status]).toEqual([0, 'ok']);
  const sick = await runCasulo(['doctor'], { env: { DOCKER_HOST: 'unix:///nowhere.sock' } });
  expect([sick.code, sick.stdout]).toEqual([1, expect.stringMatching(/fail +engine .*Start Docker/)]);
  expect((await cli(folder, 'images', 'build')).stdout).toBe('The images are current.\n');
});

test('on a host without xfsprogs, doctor and up name it', async () => {
  const hidden = ['--mount', 'sh', '-c', 'mount -t tmpfs tmpfs /usr/sbin && exec "$@"', 'sh', process.execPath, CASULO];
  const without = (...words) =>
    new Program('unshare', [...hidden, ...words, '--data-dir', join(folder, 'new')]).finish();
  expect((await without('doctor')).stdout).toMatch(/^fail +disk tools .*apt-get install xfsprogs/m);
  expect(await without('up', ...ANY_PORTS)).toMatchObject({ code: 1, stderr: expect.stringContaining('xfsprogs') });
  expect(existsSync(join(folder, 'new'))).toBe(false);
});

test('the eight images share all their layers, and their labels give their limits', async () => {
  const images = await docker.listImages({ filters: { reference: ['casulo/computer'] } });
  const inspected = await Promise.all(images.map(({ Id }) => docker.getImage(Id).inspect()));
  expect([images.length, new Set(inspected.map(({ RootFS }) => RootFS.Layers.join())).size]).toEqual([8, 1]);
  const { Labels } = images.find(({ RepoTags }) => RepoTags.includes('casulo/computer:4cpu-6gb'));
  expect(Labels).toMatchObject({ 'casulo.cpus': '4', 'casulo.memory-bytes': String(6 * 2 ** 30) });
});

test('scripts/up runs up with the flags that it was given, and without root prints the command to run', async () => {
  await started(
    new Program('scripts/up', ['--data-dir', folder, ...ANY_PORTS], { env: { CASULO_LINK: join(folder, 'casulo') } }),
  );
  const linked = await new Program(join(folder, 'casulo'), ['sizes', '--data-dir', folder]).finish();
  expect(linked.stdout).toContain('4cpu-8gb');
  // In a user namespace with no mapping this process is nobody, and can still read the checkout.
  const { code, stderr } = await new Program('unshare', ['--user', 'scripts/up', '--listen', '127.0.0.1:0']).finish();
  expect([code, stderr]).toEqual([1, expect.stringMatching(/sudo env .* scripts\/up --listen 127.0.0.1:0\n$/)]);
});

test('the demo plays both failures and an undo, and leaves nothing behind', { timeout: 240_000 }, async () => {
  const { code, stdout, stderr } = await runCasulo(['demo'], { env: { TMPDIR: folder } });
  expect([code, stderr]).toEqual([0, '']);
  expect(stdout).toMatch(
    /Prevented.*memory\.warning.*memory\.exhausted.*ran out of memory.*computer\.resized.*build finished.*Prevented.*rm -rf.*files are back/s,
  );
  const dataDirs = (await containersLabelled('casulo.data-dir')).map(({ Labels }) => Labels['casulo.data-dir']);
  expect([dataDirs.filter((each) => each.startsWith(folder)), loopFilesUnder(folder)]).toEqual([[], []]);
  expect(execFileSync('ls', ['-A', folder]).toString()).toBe('');
});
