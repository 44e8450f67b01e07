// Credentials, which stay outside the computer. Every server here is a mock, in namespaces that have no route out.
import { createHash, randomBytes, X509Certificate } from 'node:crypto';
import { closeSync, openSync, readFileSync, readSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { Admission, Cause, RefusalReason, Start } from 'casulo';
import { beforeAll, describe, expect, test } from 'vitest';
import { AUTHORITIES_FILE } from '../shared/guest-protocol.js';
import { poolOf } from './harness/disks.js';
import { run } from './harness/programs.js';
import { refusalsOf } from './harness/proxies.js';
import { newRegistry } from './harness/registry.js';
import { useCluster } from './harness/use-cluster.js';
import { readUntil, until } from './harness/wait.js';
import { OTHER_PRIVATE, PUBLIC, WorldFleet } from './harness/world.js';

const newValue = () => `sk-live-${randomBytes(16).toString('hex')}`;
const [VALUE, OTHER_VALUE] = [newValue(), newValue()];
const MASKED = '*'.repeat(VALUE.length);
const WITH_KEY = '-H "Authorization: Bearer $KEY"';
const KEY = { value: VALUE, hosts: ['api.test'] };

let fleet, casulo, api, world, registry;
useCluster(
  { nodes: [{ nodeMemory: '64gb' }] },
  async (started) => {
    ({ casulo, api, world } = fleet = started);
    registry = await newRegistry(join(fleet.folder, 'registry'));
  },
  WorldFleet,
);

/** What is in a request's Authorization, as a bearer token or as Basic's password. */
function keyIn({ headers: { authorization = '' } }) {
  const [scheme, text] = authorization.split(' ');
  return scheme === 'Basic' ? atob(text).split(':')[1] : text;
}

/** The requests that reach the world while a command runs. */
async function requestsOf(turn, line) {
  const before = world.requests.length;
  const result = await turn.exec(line);
  return Object.assign(world.requests.slice(before), { result });
}

const keysSent = async (turn, words = 'https://api.test') => [
  ...(await requestsOf(turn, `curl -fsS ${WITH_KEY} ${words}`)).map(keyIn),
];
const standInOf = async (turn) => (await turn.exec('printf %s "$KEY"')).stdout;

const SITES = ['github.com', 'registry.npmjs.org', 'pypi.org', 'deb.debian.org'];
const apt = (url) =>
  `echo "deb [trusted=yes] ${url} ./" | sudo tee /etc/apt/sources.list >/dev/null && sudo rm -rf /etc/apt/sources.list.d/* /var/lib/apt/lists/* &&
   sudo apt-get update -qq -o APT::Update::Error-Mode=any && apt-cache show greeting | sed -n 's/^Description: //p'`;
const PROGRAMS = {
  'git clone': 'git clone -q https://agent:$KEY@github.com/repo && cat repo/greeting',
  'npm install': `npm install --silent --no-audit --registry https://registry.npmjs.org --//registry.npmjs.org/:_authToken=$KEY greeting && node -r greeting -e ''`,
  'pip install': 'pip install -q -i https://agent:$KEY@pypi.org/simple greeting && python3 -m greeting',
  'apt-get update': apt('https://agent:$KEY@deb.debian.org/debian'),
  curl: 'curl -fsS -u agent:$KEY https://github.com/hi',
  wget: 'wget -qO- --header "Authorization: Bearer $KEY" https://github.com/hi',
  "Node's fetch": `node -e 'fetch("https://github.com/hi", { headers: { authorization: "Bearer " + process.env.KEY } }).then((r) => r.text()).then((t) => process.stdout.write(t))'`,
  "Python's urllib": `python3 -c "import urllib.request as u; print(u.urlopen(u.Request('https://github.com/hi', headers={'Authorization': 'Bearer $KEY'})).read().decode(), end='')"`,
  "Python's requests": `python3 -c "from pip._vendor import requests; print(requests.get('https://github.com/hi', auth=('agent', '$KEY')).text, end='')"`,
};

describe.each([
  ['with TLS closed', { env: { KEY: 'plain', NODE_EXTRA_CA_CERTS: '/tmp/world.pem' } }, 'plain'],
  ['with a credential', { credentials: { KEY: { value: VALUE, hosts: [...SITES, 'api.github.com'] } } }, VALUE],
])('%s', (_, settings, wanted) => {
  let turn;
  beforeAll(async () => {
    turn = await fleet.beginWith({ network: ['github', 'npm', 'pypi', 'debian'], ...settings });
    for (const name of SITES)
      world.sites.set(name, (request, response) => {
        if (keyIn(request) === wanted || !request.socket.encrypted) return registry(request, response);
        response.writeHead(401, { 'www-authenticate': 'Basic realm="mock"' }).end();
      });
  });

  test.each(Object.entries(PROGRAMS))('%s works unchanged', async (_, line) => {
    const { stdout, stderr, exitCode } = await turn.exec(line);
    expect([stdout, exitCode], stderr).toEqual(['hi\n', 0]);
  });

  test('apt-get update works over plain HTTP', async () => {
    const { stdout, stderr } = await turn.exec(apt('http://deb.debian.org/debian'));
    expect(stdout, stderr).toBe('hi\n');
  });

  test('the browser works unchanged', async () => {
    if (!settings.credentials) {
      const policy = { CACertificates: [new X509Certificate(world.authority.pem).raw.toString('base64')] };
      const folder = '/etc/chromium/policies/managed';
      await turn.exec(`sudo mkdir -p ${folder} && sudo tee ${folder}/world.json`, { stdin: JSON.stringify(policy) });
    }
    const before = world.requests.length;
    await turn.browser.open(`https://agent:${await standInOf(turn)}@github.com/hi`);
    expect(world.requests.slice(before).map(keyIn)).toContain(wanted);
  });

  test('each event of a stream arrives before the server sends the next', async () => {
    const opened = new Promise((resolve) => (world.routes.events = (_, response) => resolve(response)));
    const command = await turn.spawn(`curl -sN -D - ${WITH_KEY} https://api.github.com/events`);
    const response = await opened;
    response.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders();
    await readUntil(command, 'event-stream');
    // The second ends as the value begins.
    for (const text of ['data: one\n\n', 'data: s', 'o on\n\n']) {
      response.write(text);
      await readUntil(command, text);
    }
    response.end();
    expect((await command.wait()).exitCode).toBe(0);
  });

  test.each(['ws', 'wss'])('each message of a %s: socket is answered before the next is sent', async (scheme) => {
    const { stdout, stderr } = await turn.exec(`node --no-warnings --experimental-websocket -e '
      const socket = new WebSocket("${scheme}://github.com", { headers: { authorization: "Bearer " + process.env.KEY } });
      socket.onopen = () => socket.send("x");
      socket.onerror = ({ message }) => console.error(message);
      socket.onmessage = ({ data }) => (data.length < 2 ** 18 ? socket.send(data + data) : (console.log(data.length), socket.close()))'`);
    expect(stdout, stderr).toBe(`${2 ** 18}\n`);
    expect(keyIn(world.requests.at(-1))).toBe(scheme === 'wss' ? wanted : await standInOf(turn));
  });

  test.each(['http', 'https'])(
    'a huge answer to a slow reader is whole over %s, and one cut short fails',
    async (scheme) => {
      const half = randomBytes(24 << 20);
      const body = (middle) => Buffer.concat([half, Buffer.from(middle), half]);
      world.routes.huge = ({ url }, response) => {
        const whole = body(VALUE);
        response.setHeader('content-length', whole.length);
        if (url === '/huge') response.end(whole);
        else response.write(whole.subarray(0, -1), () => response.socket.end());
      };
      const digest = createHash('sha256')
        .update(body(settings.credentials ? MASKED : VALUE))
        .digest('hex');
      const url = `${scheme}://api.github.com/huge`;
      const { stdout } = await turn.exec(
        `curl -fsS ${url} ${url.replace('huge', 'bytes/0')} | dd bs=512 2>/dev/null | sha256sum`,
      );
      expect(stdout).toBe(`${digest}  -\n`);
      expect((await turn.exec(`curl -fsS -o /dev/null ${url}/cut`)).exitCode).not.toBe(0);
    },
  );

  test.each(['http', 'https'])('a large body passes unchanged both ways over %s', async (scheme) => {
    world.routes.back = async (request, response) => response.end(Buffer.concat(await request.toArray()));
    const send = `curl -fsS ${WITH_KEY} -T /tmp/large ${scheme}://api.github.com/back`;
    const { exitCode, stderr } = await turn.exec(`head -c 20M /dev/urandom >/tmp/large && ${send} | cmp - /tmp/large`);
    expect(exitCode, stderr).toBe(0);
  });

  test.each([
    ['http', 'close', /413 Client Error|reset by peer|Broken pipe/],
    ['https', 'keep-alive', /413 Client Error/],
  ])('an upload over %s that is answered early, with %s, does not hang', async (scheme, connection, outcome) => {
    world.routes.early = (_, response) => response.writeHead(413, { connection, 'content-length': 0 }).end();
    const post = `requests.post('${scheme}://api.github.com/early', bytes(2 ** 26), timeout=30).raise_for_status()`;
    expect((await turn.exec(`python3 -c "from pip._vendor import requests; ${post}"`)).stderr).toMatch(outcome);
  });

  test('none of those programs was refused anything', async () => {
    expect((await turn.end()).hosts.filter(({ refusals }) => refusals > 0)).toEqual([]);
    await api.computers.discardComputer({ computerId: turn.computerId });
  });
});

describe('a credential', () => {
  let turn, standIn;
  beforeAll(async () => {
    const hosts = ['api.test', '*.wild.test', 'untrusted.api.test', 'misnamed.api.test', 'unlisted.test'];
    const credentials = {
      KEY: { value: VALUE, hosts },
      NAMED: { value: OTHER_VALUE, hosts: ['api.test:443'], header: 'X-Api-Key' },
    };
    turn = await fleet.beginWith({ network: ['api.test', '*.api.test', '*.wild.test', 'other.test'], credentials });
    standIn = await standInOf(turn);
  });

  test('goes into its one header, and nowhere else in a request', async () => {
    expect(standIn).toMatch(/^casulo-stand-in-[\da-f]+$/);
    let body;
    world.routes.post = async (request, response) => response.end(void (body = String(await request.toArray())));
    const line = `curl ${WITH_KEY} -H "X-Api-Key: $NAMED $KEY" -H "X-Other: $KEY" -d $KEY https://api.test/post?$KEY`;
    const [{ headers, url }] = await requestsOf(turn, line);
    expect([headers.authorization, headers['x-api-key'], headers['x-other'], url, body]).toEqual([
      ...[`Bearer ${VALUE}`, `${OTHER_VALUE} ${standIn}`, standIn, `/post?${standIn}`, standIn],
    ]);
    const others = 'curl -u x:$NAMED https://api.test; curl -H "X-Api-Key: $NAMED" https://api.test:8443';
    const [basic, otherPort] = await requestsOf(turn, others);
    for (const text of [keyIn(basic), otherPort.headers['x-api-key']]) expect(text).toMatch(/^casulo-stand-in/);
  });

  test('goes only to its hosts, only over HTTPS, and not along a redirect', async () => {
    expect(await keysSent(turn, 'https://a.wild.test https://api.test:8443')).toEqual([VALUE, VALUE]);
    const others = 'http://api.test https://other.test https://a.api.test https://a.b.wild.test';
    expect(await keysSent(turn, others)).toEqual(Array(4).fill(standIn));
    for (const to of ['https://other.test', 'http://api.test'])
      expect(await keysSent(turn, `--location-trusted https://api.test/redirect?${to}`)).toEqual([VALUE, standIn]);
  });

  test.each([
    ['-H "Host: other.test" https://api.test', 'other.test', RefusalReason.OTHER_HOST],
    ['-H "Host: a.wild.test" https://api.test', 'a.wild.test', RefusalReason.OTHER_HOST],
    [`--connect-to ::${PUBLIC}: https://api.test`, PUBLIC, RefusalReason.NOT_LISTED],
    ['https://unlisted.test', 'unlisted.test', RefusalReason.NOT_LISTED],
    ['https://private.wild.test', 'private.wild.test', RefusalReason.PROTECTED_ADDRESS],
    ['-k https://untrusted.api.test', 'untrusted.api.test', RefusalReason.BAD_CERTIFICATE],
    ['-k https://misnamed.api.test', 'misnamed.api.test', RefusalReason.BAD_CERTIFICATE],
  ])('is not sent by curl %s', async (words, host, reason) => {
    world.records.set('private.wild.test', OTHER_PRIVATE);
    const requests = await requestsOf(turn, `curl -f ${WITH_KEY} ${words}`);
    expect([requests.length, refusalsOf(requests.result)]).toEqual([0, [[host, expect.any(Number), reason]]]);
  });

  test('is not sent for a second Host on a kept connection, nor through another name’s TLS', async () => {
    const second = `--next ${WITH_KEY} -H "Host: other.test" https://api.test`;
    expect(await keysSent(turn, `https://api.test ${second}`)).toEqual([VALUE]);
    expect(await keysSent(turn, '-H "Host: api.test" https://other.test')).toEqual([standIn]);
  });

  test('has a host whose TLS a program cannot choose to keep closed', async () => {
    const before = world.connections.length;
    for (const words of ['api.test:443 -alpn h2', 'api.test:8443', 'api.test:443 -noservername'])
      expect((await turn.exec(`openssl s_client -connect ${words} 2>&1`)).stdout, words).not.toContain('Mock world');
    expect(world.connections.slice(before)).toEqual([]);
  });

  test('is masked where its host shows it later, over plain HTTP too', async () => {
    world.routes.log = (_, response) => response.end(VALUE);
    expect((await turn.exec('curl -fsS https://api.test/log http://api.test/log')).stdout).toBe(MASKED + MASKED);
  });

  test('does not come back from a server that echoes it', async () => {
    const echoed = async (words) => (await turn.exec(`curl -si --compressed ${words}`)).stdout;
    world.routes.mirror = ({ headers: { authorization } }, response) =>
      response
        .writeHead(200, authorization, { 'x-seen': authorization, 'content-encoding': 'gzip' })
        .end(gzipSync(authorization));
    expect((await echoed(`${WITH_KEY} https://api.test/mirror`)).split(`Bearer ${MASKED}`)).toHaveLength(4);
    expect(await echoed(`${WITH_KEY} https://api.test/echo`)).toContain(`"authorization":"Bearer ${MASKED}"`);
    for (const user of ['a', 'ab', 'abc'])
      expect(await echoed(`-u ${user}:$KEY https://api.test/echo`)).toMatch(/"Basic [\w+/]{2,8}\*{50,}[\w+/=]{0,4}"/);

    const opened = new Promise((resolve) => (world.routes.pieces = (_, response) => resolve(response)));
    const command = await turn.spawn(`curl -sN ${WITH_KEY} https://api.test/pieces`);
    const response = await opened;
    response.write(`<${VALUE.slice(0, 20)}`);
    const first = await readUntil(command, '<');
    response.end(`${VALUE.slice(20)}>`);
    expect(first + (await readUntil(command, '>'))).toBe(`<${MASKED}>`);

    world.onWebSocket = (socket, { headers }) => socket.send(headers.authorization, { compress: true });
    const { stdout } = await turn.exec(`node --experimental-websocket -e '
      new WebSocket("wss://api.test", { headers: { authorization: process.env.KEY } }).onmessage = ({ data }) => (console.log(data), process.exit())'`);
    expect([stdout, world.requests.at(-1).headers.authorization]).toEqual([`${MASKED}\n`, VALUE]);
  });

  test('has authorities that are each limited to one of its names', async () => {
    const listing = `openssl crl2pkcs7 -nocrl -certfile ${AUTHORITIES_FILE} | openssl pkcs7 -print_certs -text -noout`;
    const { stdout } = await turn.exec(listing);
    const limits = [
      ...stdout.matchAll(/Name Constraints: critical\s+Permitted:\s+DNS:(\S+)\s+Excluded:\s+IP:0\.0\.0\.0/g),
    ];
    expect(limits.map(([, name]) => name).sort()).toEqual([
      'api.test',
      'misnamed.api.test',
      'unlisted.test',
      'untrusted.api.test',
      'wild.test',
    ]);
    expect(stdout.match(/CA:TRUE/g)).toHaveLength(5);
    const verify = (name) => turn.exec(`curl --cacert ${AUTHORITIES_FILE} --capath /nowhere https://${name}`);
    expect([(await verify('api.test')).exitCode, (await verify('other.test')).exitCode]).toEqual([0, 60]);
  });

  test('is in no file, variable, process, checkpoint, log or event', async () => {
    const [host] = fleet.hosts;
    await turn.exec(`curl -v ${WITH_KEY} https://api.test/echo >kept 2>&1; env >>kept`);
    await readUntil(await turn.spawn('echo ready; exec sleep 999', { background: true }), 'ready');
    await turn.checkpoint('with a credential');
    const places =
      '/workspace /home /root /tmp /run /etc /dev/shm /.casulo /usr/local/share /proc/[0-9]*/{environ,cmdline}';
    const inside = (pattern) => turn.exec(`sudo grep -rlsE -D skip '${pattern}' ${places}`);
    expect((await inside('casulo-stand-i[n]')).stdout).toContain('/workspace/kept');
    expect((await inside('sk-liv[e]|PRIVATE KE[Y]')).stdout).toBe('');

    const strings = `tar cS -C "$0" . | grep -aoE 'casulo-stand-in-[0-9a-f]+|sk-live-[0-9a-f]+' | sort -u`;
    const container = host.container(turn.computerId);
    const memory = (await container.top()).Processes.map(([, pid]) => memoryOf(pid));
    for (const held of [[await run('sh', ['-c', strings, `${poolOf(host.dataDir)}/disks/${turn.computerId}`])], memory])
      expect([standIn, VALUE, OTHER_VALUE].map((text) => held.some((each) => each.includes(text)))).toEqual([
        true,
        false,
        false,
      ]);

    const told = [
      fleet.events,
      await container.inspect(),
      await api.agents.getAgent({ agentId: turn.conversation.agentId }),
      await turn.end(),
    ];
    const logs = [...fleet.daemons, host.engine].map(({ stdout, stderr }) => stdout + stderr);
    expect(JSON.stringify([told, logs])).not.toContain('sk-live');
    expect(readFileSync(join(host.dataDir, 'proxy.log'), 'utf8')).toBe('');
    expect(await run('sh', ['-c', 'grep -rlF sk-live "$0"; true', host.dataDir])).toBe('');
  });
});

test('under internet, a value is changed and withdrawn in the middle of a turn', async () => {
  const turn = await fleet.beginWith({ network: ['internet'] });
  const { agentId } = turn.conversation;
  await casulo.setCredentials(agentId, { KEY });
  const standIn = await standInOf(turn);
  expect(await keysSent(turn, 'https://api.test https://other.test')).toEqual([VALUE, standIn]);

  // One connection makes all of these requests.
  await turn.writeFile(
    'client.py',
    `import http.client, os, sys
link = http.client.HTTPSConnection('api.test')
for line in sys.stdin:
    link.request('GET', '/', headers={'Authorization': 'Bearer ' + os.environ['KEY']})
    print(link.getresponse().read(), flush=True)`,
  );
  const client = await turn.spawn('python3 client.py', { stdin: true });
  const next = async () => (await client.write('\n'), await readUntil(client, 'reached'), keyIn(world.requests.at(-1)));
  expect(await next()).toBe(VALUE);
  await casulo.setCredentials(agentId, { KEY: { value: OTHER_VALUE } });
  expect(await next()).toBe(OTHER_VALUE);

  const stream = await turn.spawn(`curl -sN ${WITH_KEY} https://api.test/endless`);
  await readUntil(stream, 'first');
  await casulo.removeCredentials(agentId, ['KEY']);
  expect([await next(), await standInOf(turn)]).toEqual([standIn, '']);
  expect((await stream.wait()).exitCode).not.toBe(0);
});

test('a conversation’s own credential is neither another conversation’s nor its fork’s', async () => {
  const settings = { network: ['api.test'], credentials: { KEY } };
  const turn = await fleet.beginWith(settings, { credentials: { KEY: { value: OTHER_VALUE } } });
  const { agentId } = turn.conversation;
  expect(await keysSent(turn)).toEqual([OTHER_VALUE]);
  await turn.end();
  const fork = fleet.conversation(agentId);
  await casulo.fork(turn.id, fork);
  const sentBy = (conversation) => casulo.turn(conversation, keysSent);
  expect([await sentBy(fork), await sentBy(fleet.conversation(agentId))]).toEqual([[VALUE], [VALUE]]);
  expect(await sentBy(turn.conversation)).toEqual([OTHER_VALUE]);
  await casulo.removeCredentials(turn.conversation, ['KEY']);
  expect(await sentBy(turn.conversation)).toEqual([VALUE]);
});

test('trust lasts through update-ca-certificates, a restart of the node agent, a stop and a move', async () => {
  const turn = await fleet.beginWith({ network: ['api.test'], credentials: { KEY } });
  const { computerId, conversation } = turn;
  const [host] = fleet.hosts;
  await world.trustIn(turn);
  expect(await keysSent(turn)).toEqual([VALUE]);
  await host.agent.stop('SIGKILL');
  await fleet.startNode(host);
  await fleet.allReady();
  expect(await keysSent(turn)).toEqual([VALUE]);
  await turn.end();

  const restarted = (next) => Promise.all([next.start, next.computer.nodeId, keysSent(next)]);
  await api.computers.resizeComputer({ computerId, size: '1cpu-1gb' });
  expect(await casulo.turn(conversation, restarted)).toEqual([Start.RESTARTED, host.id, [VALUE]]);

  for (const { id } of (await api.computers.listComputers({ excludeDiscarded: true })).computers)
    if (id !== computerId) await api.computers.discardComputer({ computerId: id });
  const other = await fleet.join();
  await api.fleet.drainNode({ nodeId: host.id });
  await until('the drain', async () => (await fleet.node(host.id)).admission === Admission.DRAINED);
  expect(await casulo.turn(conversation, restarted)).toEqual([Start.RESTARTED, other.id, [VALUE]]);
  const { stdout, explanation } = await casulo.turn(conversation, (next) =>
    next.exec(`grep -c BEGIN ${AUTHORITIES_FILE}`),
  );
  expect([stdout, explanation.cause]).toEqual(['1\n', Cause.EXITED]);
});

/** All that a process has written in its memory. */
function memoryOf(pid) {
  const file = openSync(`/proc/${pid}/mem`, 'r');
  const regions = [...readFileSync(`/proc/${pid}/maps`, 'utf8').matchAll(/^(\w+)-(\w+) rw/gm)].map(([, from, to]) => {
    const bytes = Buffer.alloc(parseInt(to, 16) - parseInt(from, 16));
    readSync(file, bytes, 0, bytes.length, BigInt(`0x${from}`));
    return bytes;
  });
  closeSync(file);
  return Buffer.concat(regions);
}
