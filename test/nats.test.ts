import { execFileSync } from 'node:child_process';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { subscribeToEvents } from 'casulo';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { connectNats, natsOptions } from '../shared/nats.js';
import { scratchFolder } from './harness/cluster.js';
import { natsOperator } from './harness/nats-operator.js';
import { freePort, Program, startCasulo, toFlags } from './harness/programs.js';
import { refusal, until } from './harness/wait.js';

let folder, programs;
beforeEach(() => void ([folder, programs] = [scratchFolder(), []]));
afterEach(async () => {
  for (const program of programs.reverse()) await program.stop();
  rmSync(folder, { recursive: true, force: true });
});

const started = (program, words) => (programs.push(program), program.says(words, 150_000));
const connection = () => JSON.parse(readFileSync(join(folder, 'connection.json'), 'utf8'));
function up(settings) {
  const own = { dataDir: folder, listen: '127.0.0.1:0', httpListen: '127.0.0.1:0', warm: 0 };
  return started(startCasulo(['up', ...toFlags({ ...own, ...settings })]), 'is ready');
}

function certify(names) {
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext'.split(' ');
  execFileSync('openssl', [...request, `subjectAltName=${names}`, '-keyout', key, '-out', cert], { stdio: 'ignore' });
  return { cert, key };
}

async function firstEvent(options) {
  const subscribe = () => subscribeToEvents({ ...options, since: new Date(0) }).catch(() => undefined);
  for await (const { type } of await until('the event stream', subscribe)) return type;
}

const printsEvents = (settings) =>
  started(startCasulo(['events', ...toFlags({ dataDir: folder, since: '1h', ...settings })]), 'node.joined');

test('up publishes to its own NATS under a certificate that names no address of this machine', async () => {
  const { cert, key } = certify('DNS:casulo.example');
  const daemon = await up({ natsListen: '127.0.0.1:0', tlsCert: cert, tlsKey: key });
  await printsEvents({});
  const { natsUrl, natsToken, natsTls } = connection();
  expect([await firstEvent({ natsUrl, natsToken, natsTls }), daemon.stderr]).toEqual(['node.joined', '']);
  const misnamed = subscribeToEvents({ natsUrl, natsToken, natsTls: { caFile: cert, serverName: 'other.example' } });
  expect((await refusal(misnamed)).message).toContain('does not match');
  expect((await refusal(subscribeToEvents({ natsUrl, natsToken }))).message).toMatch(/self.signed/);
});

test('a cluster with a credentials file and a private authority keeps the events in as many replicas as asked', async () => {
  const { cert, key } = certify('IP:127.0.0.1');
  const { serverSettings, creds } = natsOperator();
  const natsCreds = join(folder, 'casulo.creds');
  writeFileSync(natsCreds, creds);
  const addresses = new Set();
  while (addresses.size < 4) addresses.add(`127.0.0.1:${await freePort()}`);
  const [listens, routes] = [[...addresses].slice(0, 2), [...addresses].slice(2)];
  for (const [at, listen] of listens.entries()) {
    const config = join(folder, `nats-${at}.conf`);
    const cluster = { name: 'test', listen: routes[at], routes: routes.map((route) => `nats://${route}`) };
    const own = { server_name: `n${at}`, listen, cluster, jetstream: { store_dir: join(folder, `nats-${at}`) } };
    writeFileSync(
      config,
      JSON.stringify(
        {
          ...serverSettings,
          ...own,
          tls: { cert_file: cert, key_file: key, timeout: 60 },
          authorization: { timeout: 60 },
        },
        null,
        2,
      ),
    );
    await started(new Program('nats-server', ['--config', config]), 'Server is ready');
  }
  const natsUrl = listens.map((listen) => `tls://${listen}`).join(',');
  const flags = { natsUrl, natsCreds, natsCa: cert };
  const natsTls = { caFile: cert };
  async function replicas() {
    const nats = await connectNats(natsOptions({ url: natsUrl, credsFile: natsCreds, tls: natsTls }));
    const info = nats
      .jetstream()
      .streams.get('CASULO')
      .then((stream) => stream.info());
    return info
      .then(
        ({ config }) => config.num_replicas,
        () => 0,
      )
      .finally(() => nats.close());
  }

  const first = await up({ ...flags, natsReplicas: 2 });
  expect(await firstEvent({ natsUrl, natsCredsFile: natsCreds, natsTls })).toBe('node.joined');
  expect(await until('the stream', replicas)).toBe(2);
  await printsEvents({});
  await printsEvents({ ...flags, dataDir: join(folder, 'none') });
  expect((await refusal(subscribeToEvents({ natsUrl, natsTls }))).message).toContain('Authorization');

  await first.stop();
  await up({ ...flags, natsReplicas: 1 });
  await until('the stream to follow the flag', async () => (await replicas()) === 1);
});
