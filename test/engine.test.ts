// What Casulo changes in Docker, and what Docker's upkeep does to Casulo. On an engine of the test's own.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Casulo, Cause, ComputerState, Start } from 'casulo';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { releaseImages } from './harness/disks.js';
import { Network } from './harness/hosts.js';
import { CASULO } from './harness/programs.js';
import { until } from './harness/wait.js';

let network, host, config, daemon, nodeId;
beforeAll(async () => {
  network = await Network.start();
  host = await network.addHost('own');
  config = join(host.folder, 'daemon.json');
}, 600_000);
afterAll(async () => {
  await daemon?.stop();
  await network?.stop();
  releaseImages([nodeId]);
});

const onHost = (...words) =>
  host.start(['sh', '-c', 'umask 077; exec "$@"', 'sh', process.execPath, CASULO, ...words], {
    CASULO_DATA_DIR: host.dataDir,
  });
const startUp = () =>
  onHost('up', '--listen', `${host.address}:7411`, '--insecure', '--warm', '0', '--node-memory', '64gb');
const backups = () => readdirSync(host.folder).filter((name) => name.startsWith('daemon.json.'));
const docker = (...words) => host.start(['docker', ...words]).finish();

test.each([
  [
    'another runtime of that name',
    (text) => text.replace('{', '{"runtimes": {"casulo": {"path": "/other"}},'),
    'already has a runtime named',
  ],
  ['a file that is not JSON', (text) => `${text},`, 'not what Docker reads'],
  ['a setting that Docker refuses', (text) => text.replace('{', '{"no-such-setting": 1,'), 'Docker did not take it'],
])('with %s in daemon.json, up changes nothing, and says why', async (_, spoil, words) => {
  const sound = readFileSync(config, 'utf8');
  writeFileSync(config, spoil(sound));
  const { code, stderr } = await startUp().finish();
  expect([code, stderr, readFileSync(config, 'utf8'), backups()]).toEqual([
    1,
    expect.stringContaining(words),
    spoil(sound),
    [],
  ]);
  writeFileSync(config, sound);
});

test("up adds its runtime, keeps the rest of daemon.json and a copy of it, and leaves Docker's containers running", async () => {
  const before = readFileSync(config, 'utf8');
  const bystander = await host.docker.createContainer({ Image: 'casulo/computer:1cpu-512mb', Cmd: ['sleep', '600'] });
  await bystander.start();
  expect((await onHost('doctor').finish()).stdout).toMatch(/^warn +runtime +Docker lacks/m);
  daemon = await startUp().says('is ready');
  const [backup] = backups();
  expect(daemon.stdout).toContain(`Added the runtime "casulo" to ${config}, and reloaded Docker`);
  expect([daemon.stdout.includes(backup), readFileSync(join(host.folder, backup), 'utf8')]).toEqual([true, before]);
  const runtimes = { casulo: { path: '/usr/local/libexec/casulo/runtime' } };
  expect(JSON.parse(readFileSync(config, 'utf8'))).toEqual({ ...JSON.parse(before), runtimes });
  expect([host.engine.running, (await bystander.inspect()).State.Running]).toEqual([true, true]);
  await bystander.remove({ force: true });
});

test('the runtime starts no container that the node agent did not prepare', async () => {
  const { code, stderr } = await docker('run', '--rm', '--runtime', 'casulo', 'casulo/computer:1cpu-512mb', 'true');
  expect([code > 0, stderr]).toEqual([true, expect.stringContaining("only Casulo's node agent starts a computer")]);
});

test('docker system prune -af, and then a new Docker, lose no file, and new conversations still start', async () => {
  const { address, token } = JSON.parse(readFileSync(join(host.dataDir, 'connection.json'), 'utf8'));
  const casulo = new Casulo({ address, token });
  try {
    const ids = {};
    for (const name of ['running', 'hibernated', 'stopped']) {
      ids[name] = await casulo.turn(name, async (turn) => {
        await turn.exec(`echo ${name} | sudo tee note /etc/note; sudo rm /usr/bin/jq; sleep 600 &>/dev/null &`);
        ({ nodeId } = turn.computer);
        return turn.computerId;
      });
    }
    const hibernated = await casulo.api.computers.hibernateComputer({ computerId: ids.hibernated });
    const stopped = await casulo.api.computers.resizeComputer({ computerId: ids.stopped, size: '1cpu-512mb' });
    expect([hibernated.computer.state, stopped.computer.state]).toEqual([
      ComputerState.HIBERNATED,
      ComputerState.STOPPED,
    ]);
    const look = (name) =>
      casulo.turn(name, async (turn) => [
        turn.start,
        (await turn.exec('cat note /etc/note; which jq; pgrep -xc sleep')).stdout,
      ]);

    expect((await docker('system', 'prune', '-af', '--volumes')).code).toBe(0);
    expect(await host.docker.listImages({ filters: { reference: ['casulo/computer'] } })).toEqual([]);
    expect(await look('running')).toEqual([Start.CONTINUED, 'running\nrunning\n1\n']);
    expect(await look('hibernated')).toEqual([Start.CONTINUED, 'hibernated\nhibernated\n1\n']);
    expect(await look('stopped')).toEqual([Start.RESTARTED, 'stopped\nstopped\n0\n']);
    expect(await look('new')).toEqual([Start.CLEAN, '/usr/bin/jq\n0\n']);

    await daemon.stop();
    await Promise.all((await host.containers()).map(({ Id }) => host.docker.getContainer(Id).remove({ force: true })));
    await host.docker.createVolume({ Name: 'old' });
    await host.stopEngine();
    rmSync(config);
    await host.start(['sh', '-c', 'umount "$0"; rm -rf --one-file-system "$0"', join(host.folder, 'engine')]).finish();
    await host.startEngine();
    expect((await host.docker.listVolumes()).Volumes ?? []).toEqual([]);
    daemon = await startUp().says('is ready');
    await until('the stops', async () =>
      (await casulo.api.computers.listComputers({})).computers.every(({ state }) => state === ComputerState.STOPPED),
    );
    for (const name of Object.keys(ids)) expect(await look(name)).toEqual([Start.RESTARTED, `${name}\n${name}\n0\n`]);
    expect(await look('newer')).toEqual([Start.CLEAN, '/usr/bin/jq\n0\n']);
    const { computers } = await casulo.api.computers.listComputers({});
    expect(computers.filter(({ explanation }) => explanation && explanation.cause !== Cause.CRASHED)).toEqual([]);
    expect((await onHost('doctor').finish()).stdout).toMatch(/^ok +images +all eight sizes/m);
  } finally {
    casulo.close();
  }
});
