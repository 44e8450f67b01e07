// Names in an agent's network. Every server and resolver here is a mock, in namespaces that have no route out.
import { readFileSync } from 'node:fs';
import { Cause, RefusalReason } from 'casulo';
import dns from 'dns-packet';
import { beforeAll, describe, expect, test } from 'vitest';
import { AWAIT_GATE } from './harness/cluster.js';
import { ip } from './harness/hosts.js';
import { run } from './harness/programs.js';
import { proxyFoldersOf, proxyProcessesOf, refusalsOf, sayTo } from './harness/proxies.js';
import { e2bOptions } from './harness/sdks.js';
import { timeOutAfter } from './harness/timeouts.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { readUntil, refusal, until } from './harness/wait.js';
import * as mock from './harness/world.js';
import { Sandbox } from './sdks/index.js';

const { GREETING, OTHER_PRIVATE, OTHER_PUBLIC, OTHER_RESOLVER, PRIVATE, PRIVATE_V6, PUBLIC, PUBLIC_V6, RESOLVER } =
  mock;
const { NEEDS_PORT, NOT_LISTED, OTHER_HOST, PROTECTED_ADDRESS } = RefusalReason;
const HOST_PUBLIC = '203.0.113.99';

let fleet, api, host, world, idle;
useCluster(
  { nodes: [{ nodeMemory: '64gb' }] },
  async (started) => {
    ({ api, world } = fleet = started);
    [host] = fleet.hosts;
    await ip(`-n ${host.namespace} address add ${HOST_PUBLIC}/32 dev uplink`);
    await world.serveOn(host, 80);
    // It is left alone while the other tests run.
    const computer = await fleet.beginWith({ network: ['allowed.test'] });
    idle = { computer, address: await addressIn(computer, 'allowed.test') };
  },
  mock.WorldFleet,
);

const get = async (turn, words) => (await turn.exec(`curl -fsS ${words}`)).stdout;
const addressIn = async (turn, name) => (await turn.exec(`getent ahostsv4 ${name}`)).stdout.split(' ')[0];

/** A command that sends a datagram, and prints the answer. */
const sendTo = (address, port, bytes = "b'hello'") =>
  `python3 -c "import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.connect(('${address}', ${port})); s.send(${bytes}); print(s.recv(512))"`;

/** Runs a command that must fail with no connection reaching any server. */
async function refused(turn, line) {
  const before = world.connections.length;
  const result = await turn.exec(line);
  expect([result.explanation.cause, world.connections.slice(before)], line).toEqual([Cause.NETWORK_REFUSED, []]);
  return result;
}

/** Begins a download whose second half the server sends only on `finish`. */
async function halfway(turn, origin) {
  let response;
  world.routes.halves = (_, each) => (response = each).write('first\n');
  const command = await turn.spawn(`curl -fsSN ${origin}/halves`);
  await readUntil(command, 'first');
  return { command, finish: () => response.end('second\n') };
}

describe('under a list of names', () => {
  let turn;
  beforeAll(async () => {
    const network = ['allowed.test', '*.wild.test', 'ports.test:7000', 'ports.test:22', '10.99.0.0/24'];
    turn = await fleet.beginWith({ network });
  });

  test('a name opens HTTP and TLS on any port, and the certificate is the real server’s', async () => {
    for (const origin of ['http://allowed.test', 'http://ALLOWED.test.:8080', 'https://allowed.test:8443'])
      expect(await get(turn, origin), origin).toBe('reached');
    expect(await get(turn, '--cacert /tmp/world.pem --capath /nowhere https://allowed.test')).toBe('reached');
    expect((await turn.exec('env')).stdout).not.toMatch(/proxy/i);
  });

  test('a wildcard opens the names below it, and neither itself nor one that only ends alike', async () => {
    expect(await get(turn, 'https://a.wild.test http://b.c.wild.test')).toBe('reachedreached');
    for (const name of ['wild.test', 'notwild.test', 'a.allowed.test'])
      expect(refusalsOf(await refused(turn, `curl https://${name}`))).toEqual([[name, 0, NOT_LISTED]]);
  });

  test('another name on the same address, and the bare address, reach nothing', async () => {
    const viaAllowed = '--connect-to ::allowed.test:';
    for (const [words, refusal] of [
      [`${viaAllowed} https://other.test`, ['other.test', 443, NOT_LISTED]],
      [`${viaAllowed} http://other.test`, ['other.test', 80, NOT_LISTED]],
      ['-H "Host: other.test" http://allowed.test', ['other.test', 80, NOT_LISTED]],
      [`-k ${viaAllowed} https://${PUBLIC}`, ['allowed.test', 443, NEEDS_PORT]],
      [`http://${PUBLIC}`, [PUBLIC, 80, NOT_LISTED]],
      [`--connect-to ::${PUBLIC}: https://allowed.test`, [PUBLIC, 443, NOT_LISTED]],
    ])
      expect(refusalsOf(await refused(turn, `curl -f ${words}`)), words).toEqual([refusal]);
    expect(refusalsOf(await refused(turn, sayTo('allowed.test', 80)))).toEqual([['allowed.test', 80, OTHER_HOST]]);
  });

  test('a kept connection does not carry a second Host, and a redirect is judged by itself', async () => {
    const twice = 'http://allowed.test --next -w " %{num_connects}" -H "Host: second.test" http://allowed.test';
    expect((await turn.exec(`curl -s ${twice}`)).stdout).toBe(
      "reachedCasulo refused the request to second.test:80: it is not in the agent's network.\n 0",
    );
    expect(await get(turn, '-L https://allowed.test/redirect?https://a.wild.test')).toBe('reached');
    const redirected = await turn.exec('curl -fL https://allowed.test/redirect?https://second.test');
    expect(refusalsOf(redirected)).toEqual([['second.test', 0, NOT_LISTED]]);
    expect(world.requestsTo('second.test')).toEqual([]);
  });

  test('a protocol with no name needs name:port, whichever side speaks first', async () => {
    expect((await turn.exec(sayTo('ports.test', 7000))).stdout).toBe('hello\n');
    const listen = (name) => `exec 3<>/dev/tcp/${name}/22 && head -1 <&3`;
    expect((await turn.exec(listen('ports.test'))).stdout).toBe(GREETING);
    const { explanation } = await refused(turn, sayTo('allowed.test', 7000));
    expect(explanation.message).toContain("add allowed.test:7000 to the agent's network");
    expect(refusalsOf(await refused(turn, listen('allowed.test')))).toEqual([['allowed.test', 22, NEEDS_PORT]]);
    expect(refusalsOf(await refused(turn, 'curl https://ports.test'))).toEqual([['ports.test', 443, NOT_LISTED]]);
  });

  test('a name with a private address opens it only if its range is allowed', async () => {
    world.records.set('inside.wild.test', PRIVATE).set('outside.wild.test', OTHER_PRIVATE);
    expect(await get(turn, 'https://inside.wild.test')).toBe('reached');
    const { explanation } = await refused(turn, 'curl https://outside.wild.test');
    expect(explanation.message).toContain(`its address, ${OTHER_PRIVATE}, is private`);
    expect(explanation.message).toContain(`add ${OTHER_PRIVATE} to`);
  });

  test('a name that changes its address is followed, but not to a private one or the host’s', async () => {
    const name = 'moving.wild.test';
    const request = `curl -f --resolve ${name}:80:${await addressIn(turn, name)} http://${name}`;
    for (const address of [PUBLIC, OTHER_PUBLIC]) {
      world.records.set(name, address);
      await turn.exec(request);
      expect(world.requestsTo(name).at(-1).address).toBe(address);
    }
    for (const address of [OTHER_PRIVATE, HOST_PUBLIC, host.address, '172.17.0.1', '127.0.0.1', PRIVATE_V6]) {
      world.records.set(name, address);
      const { explanation } = await refused(turn, request);
      expect(explanation.refusals.hosts).toEqual([{ host: name, port: 80, reason: PROTECTED_ADDRESS, address }]);
    }
  });

  test('UDP and IPv6 reach only what is allowed', async () => {
    expect((await turn.exec(sendTo(PRIVATE, 7000))).stdout).toContain('hello');
    for (const to of ['allowed.test', 'ports.test', PUBLIC])
      expect((await turn.exec(sendTo(to, 7000))).exitCode, to).toBe(1);
    expect(world.datagrams).toEqual([{ address: PRIVATE, text: 'hello' }]);

    world.records.set('six.wild.test', PUBLIC_V6);
    expect(await get(turn, 'https://six.wild.test')).toBe('reached');
    expect(world.requestsTo('six.wild.test')).toMatchObject([{ address: PUBLIC_V6 }]);
    const before = world.connections.length;
    for (const address of [PUBLIC_V6, `::ffff:${PUBLIC}`])
      expect((await turn.exec(`curl -g http://[${address}]`)).exitCode).toBe(7);
    expect(world.connections.slice(before)).toEqual([]);
  });

  test('no other name’s lookup leaves the node, whichever resolver is asked', async () => {
    const query = String.raw`b'\0\1\1\0\0\1\0\0\0\0\0\0\6secret\4test\0\0\x10\0\1'`;
    const noSuchName = String.raw`b'\x00\x01\x81\x83`;
    for (const resolver of [RESOLVER, OTHER_RESOLVER, PUBLIC])
      expect((await turn.exec(sendTo(resolver, 53, query))).stdout).toContain(noSuchName);
    for (const options of ['', 'use-vc'])
      await refused(turn, `RES_OPTIONS=${options} getent hosts secret.allowed.test`);
    expect((await turn.exec('RES_OPTIONS=use-vc getent hosts allowed.test')).exitCode).toBe(0);
    const listed = /^(allowed|ports|.+\.wild)\.test$/;
    expect(world.queries.filter(({ name }) => !listed.test(name))).toEqual([]);
  });

  test('a socket that is bound to eth0 gets nothing out through the stand-in addresses', async () => {
    const onHost = (...words) => run('nsenter', [`--net=/run/netns/${host.namespace}`, 'nft', ...words]);
    const chain = 'chain seen { type filter hook prerouting priority -300; ip daddr 240.67.0.0/16 counter drop; }';
    await onHost(`table ip seen { ${chain}; }`);
    expect((await turn.exec('curl -m 1 --interface if!eth0 http://240.67.9.9')).exitCode).toBe(28);
    expect(await onHost('list table ip seen')).toContain('packets 0 ');
  });

  test('one connection that names many hosts keeps few connections to servers', async () => {
    const sockets = [];
    world.web.keepAliveTimeout = 0;
    world.routes.kept = ({ socket }, response) => (sockets.push(socket), response.end());
    const request = 'GET /kept HTTP/1.1\\r\\nHost: n%s.wild.test\\r\\n\\r\\n';
    const command = await turn.spawn(`exec 3<>/dev/tcp/allowed.test/80; printf '${request}' {1..20} >&3; sleep 600`);
    const open = () => sockets.filter(({ destroyed }) => !destroyed).length;
    await until('all but one to close', () => sockets.length === 20 && open() <= 1, 30_000);
    await command.kill();
  });

  test('a name that does not exist, or a server that is down, is no refusal', async () => {
    world.records.set('missing.wild.test', null);
    for (const origin of ['https://missing.wild.test', 'http://allowed.test:81', 'https://allowed.test:81'])
      expect((await turn.exec(`curl ${origin}`)).explanation.cause, origin).toBe(Cause.EXITED);
  });

  test.each(['other.test', OTHER_PUBLIC])(
    'a command that timed out trying %s is told, and the next is not',
    async (to) => {
      const result = await timeOutAfter('tried', turn, `curl -s ${to}; echo tried; sleep infinity`, 500);
      expect([result.explanation.cause, refusalsOf(result)[0]?.[0]]).toEqual([Cause.TIMED_OUT, to]);
      expect((await turn.exec('false')).explanation.cause).toBe(Cause.EXITED);
    },
  );

  test('only the command that was refused is told', async () => {
    const bystander = await turn.spawn(`echo ready; ${AWAIT_GATE}; exit 3`);
    await readUntil(bystander, 'ready');
    const { explanation } = await refused(turn, 'curl https://pypi.org');
    expect(explanation.message).toBe(
      "The command exited with code 6. A lookup of pypi.org was refused. To allow it, add pypi.org, or the set pypi, to the agent's network, which applies from the next turn.",
    );
    expect(refusalsOf(await refused(turn, `curl http://${OTHER_PUBLIC}`))).toEqual([[OTHER_PUBLIC, 80, NOT_LISTED]]);
    await turn.exec('touch /tmp/gate');
    const others = [
      await bystander.wait(),
      await turn.exec(`curl other.test ${PUBLIC}; true`),
      await turn.exec('false'),
    ];
    expect(others.map(({ explanation }) => explanation.cause)).toEqual(Array(3).fill(Cause.EXITED));
    expect(others.map(refusalsOf)).toEqual([[], [['other.test', 0, NOT_LISTED]], []]);
  });

  test('the lookup of a service is a refusal only if its host is', async () => {
    const result = await turn.exec('getent ahostsv4 _http._tcp.allowed.test _http._tcp.other.test');
    expect(refusalsOf(result)).toEqual([['other.test', 0, NOT_LISTED]]);
  });

  test('the browser says which host it was refused', async () => {
    const { reason, message } = await refusal(turn.browser.open('https://page.test'));
    expect([reason, message]).toEqual(['PAGE_NOT_LOADED', expect.stringContaining('To allow it, add page.test')]);
  });
});

test.each([
  [['none'], 'http://some.test', ['some.test', 0, NOT_LISTED]],
  [['none'], `http://${PUBLIC}`, [PUBLIC, 80, NOT_LISTED]],
  [['internet'], 'http://intranet.test', ['intranet.test', 80, PROTECTED_ADDRESS]],
  [['internet'], `http://${PRIVATE}`, [PRIVATE, 80, NOT_LISTED]],
])('under %j, the refusal of %s is explained', async (network, url, expected) => {
  world.records.set('intranet.test', PRIVATE);
  const result = await refused(await fleet.beginWith({ network }), `curl ${url}`);
  expect(refusalsOf(result)).toEqual([expected]);
  expect(result.explanation.message).toContain('To allow it');
  expect(world.queries.map(({ name }) => name)).not.toContain('some.test');
});

test.each([
  ['counted.test', { host: PRIVATE, port: 80, refusals: 1 }],
  ['internet', { host: PRIVATE, port: 80, refusals: 1 }],
])('under %s, a turn records its hosts with counts and bytes, and no contents', async (entry, refusedOne) => {
  const turn = await fleet.beginWith({ network: [entry] });
  const download = `curl -so /dev/null https://counted.test/bytes/${MIB}`;
  await turn.exec(`${download}; ${download}; curl -d private-words http://counted.test/private-path; curl ${PRIVATE}`);
  const { hosts } = await turn.end();
  const [secure, plain, rest] = [443, 80]
    .map((port) => hosts.find((each) => each.host === 'counted.test' && each.port === port))
    .concat([hosts.filter((each) => each.host !== 'counted.test')]);
  expect([secure, plain, rest]).toMatchObject([{ connections: 2, refusals: 0 }, { connections: 1 }, [refusedOne]]);
  expect(secure.receivedBytes / MIB).toBeCloseTo(2.02, 1);
  expect(plain.sentBytes).toBeGreaterThan(100);
  const { data } = await fleet.turnEnded(turn);
  expect(data.turn.hosts).toEqual(hosts);
  expect(JSON.stringify(fleet.events)).not.toMatch(/private-(words|path)/);
  await fleet.casulo.turn(turn.conversation, async (next) => expect((await next.end()).hosts).toEqual([]));
});

test('under internet, no update or transfer of a zone reaches the resolver', async () => {
  const turn = await fleet.beginWith({ network: ['internet'] });
  for (const [flags, type] of [
    [5 << 11, 'SOA'],
    [0, 'AXFR'],
  ]) {
    const query = dns.encode({ id: 1, flags, questions: [{ name: 'zone.test', type }] }).toString('hex');
    expect((await turn.exec(sendTo(RESOLVER, 53, `bytes.fromhex('${query}')`))).stdout).toContain('\\x81\\x84');
  }
  expect(world.queries.filter(({ name }) => name === 'zone.test')).toEqual([]);
});

test('a name that is taken off the list is cut at the next turn', async () => {
  const turn = await fleet.beginWith({ network: ['allowed.test'] });
  const command = await turn.spawn('curl -sN https://allowed.test/endless', { background: true });
  await readUntil(command, 'first');
  await turn.end();
  await api.agents.putAgent({ agent: { id: turn.conversation.agentId, network: ['other.test'] } });
  await fleet.casulo.turn(turn.conversation, async (next) => {
    expect((await command.wait()).exitCode).toBe(56);
    await refused(next, 'curl https://allowed.test');
  });
});

describe('a computer’s proxy', () => {
  let turn;
  beforeAll(async () => (turn = await fleet.beginWith({ network: ['allowed.test', '*.wild.test'] })));

  test('carries old and new connections while the node agent is away', async () => {
    const { command, finish } = await halfway(turn, 'https://allowed.test');
    const later = await turn.spawn(`echo ready; ${AWAIT_GATE}; curl -s http://unlisted.test https://later.wild.test`);
    await readUntil(later, 'ready');
    await host.agent.stop('SIGKILL');
    await (await host.container(turn.computerId).exec({ Cmd: ['touch', '/tmp/gate'] })).start({ Detach: true });
    await until('the new request', () => world.requestsTo('later.wild.test').length > 0);
    await fleet.startNode(host);
    finish();
    await readUntil(command, 'second');
    expect([(await command.wait()).exitCode, world.requestsTo('unlisted.test')]).toEqual([0, []]);
  });

  test.each(['proxy', 'listener'])('fails closed when its %s is killed, and comes back', async (which) => {
    const address = await addressIn(turn, 'allowed.test');
    const { command } = await halfway(turn, 'https://allowed.test');
    const knocks = await turn.spawn(`echo ready; while :; do curl -sm 1 unlisted.test ${PUBLIC}/knock; done`);
    await readUntil(knocks, 'ready');
    process.kill(proxyProcessesOf(turn.computerId)[which], 'SIGKILL');
    expect((await command.wait()).exitCode).not.toBe(0);
    await until('it to be back', () => get(turn, `-m 5 --resolve allowed.test:443:${address} https://allowed.test`));
    expect(await addressIn(turn, 'allowed.test')).toBe(address);
    await knocks.kill();
    expect([...world.requestsTo('unlisted.test'), ...world.requestsTo(PUBLIC)]).toEqual([]);
  });

  test('bears a flood in bounded memory, while a neighbour works', async () => {
    const neighbour = await fleet.beginWith({ network: ['allowed.test'] });
    const before = host.agent.peakBytes;
    await turn.writeFile('flood.py', FLOOD);
    const flood = await turn.spawn('python3 -u flood.py');
    for (const round of [1, 2, 3]) {
      await readUntil(flood, `round ${round}`);
      expect(await get(neighbour, 'https://allowed.test')).toBe('reached');
    }
    const status = readFileSync(`/proc/${proxyProcessesOf(turn.computerId).proxy}/status`, 'utf8');
    expect(Number(/VmHWM:\s+(\d+)/.exec(status)[1]) * 1024).toBeLessThan(300 * MIB);
    expect(host.agent.peakBytes - before).toBeLessThan(100 * MIB);
    await flood.kill();
    await until('the flood to drain', () => get(turn, '-m 5 https://allowed.test'));
    const { hosts } = await turn.end();
    expect(hosts.length).toBeLessThanOrEqual(201);
    expect(hosts.find((each) => each.host === '*').refusals).toBeGreaterThan(100);
    expect(readFileSync(`${host.dataDir}/proxy.log`, 'utf8')).toBe('');
  });

  test('ends when it has had nothing to do, and starts again with the same addresses', async () => {
    const { computer, address } = idle;
    await until('the proxy to end', () => !proxyProcessesOf(computer.computerId).proxy);
    expect(await get(computer, `--resolve allowed.test:443:${address} https://allowed.test`)).toBe('reached');
    expect(await addressIn(computer, 'allowed.test')).toBe(address);
  });

  test('leaves nothing behind when its computer stops', async () => {
    const { computerId } = turn;
    const left = () => [...proxyFoldersOf(computerId), ...Object.values(proxyProcessesOf(computerId))].filter(Boolean);
    await get(fleet.casulo.computer(computerId), 'http://allowed.test');
    expect(left()).toHaveLength(3);
    await turn.end();
    await api.computers.resizeComputer({ computerId, size: '1cpu-1gb' });
    await until('the proxy to be gone', () => left().length === 0);
  });
});

test('a change of the host’s resolvers reaches running computers', async () => {
  host.setResolver(RESOLVER);
  await host.agent.stop();
  await fleet.startNode(host);
  await fleet.allReady();
  const turns = [
    await fleet.beginWith({ network: ['allowed.test'] }),
    await fleet.beginWith({ network: ['internet'] }),
  ];
  for (const resolver of [RESOLVER, OTHER_RESOLVER]) {
    host.setResolver(resolver);
    for (const turn of turns) {
      const asked = async () => (await get(turn, 'http://allowed.test')) && world.queries.at(-1).resolver === resolver;
      await until('a lookup at the new resolver', asked);
    }
  }
});

/** Each round has lookups of new names, and connections that fetch and never read, or never speak. */
const FLOOD = String.raw`import itertools, select, socket
address, resolver = socket.gethostbyname('allowed.test'), open('/etc/resolv.conf').read().split()[1]
lookups, kept = socket.socket(type=socket.SOCK_DGRAM), []
for round in itertools.count(1):
    for n in range(800):
        link = socket.socket()
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        link.settimeout(0.005)
        kept.append(link)
        try:
            link.connect((address, 80))
            if n % 4 == 0: link.send(b'GET /bytes/300000 HTTP/1.1\r\nHost: allowed.test\r\n\r\n')
        except OSError: pass
        for kind in [b'\4wild', b'\4else'] * 2:
            name = b'\x08%08x' % (round * 1000 + n) + kind + b'\4test\0'
            try: lookups.sendto(b'\0\1\1\0\0\1\0\0\0\0\0\0' + name + b'\0\1\0\1', (resolver, 53))
            except OSError: pass
    kept = kept[-2400:]
    print('round', round)`;

test("a sandbox's own rules hold from its start, change in the middle of its turn, and go with a fork", async () => {
  world.records.set('other.test', OTHER_PUBLIC);
  const options = e2bOptions({ httpAddress: (await fleet.active()).flags.httpListen, token: fleet.token });
  const sandbox = await Sandbox.create({ ...options, network: { denyOut: [OTHER_PUBLIC] } });
  const line = `for to in ${PUBLIC} ${OTHER_PUBLIC} allowed.test other.test; do curl -fs $to >/dev/null && echo $to; done; true`;
  const reached = async ({ commands }) => (await commands.run(line)).stdout.split('\n').filter(Boolean);
  expect(await reached(sandbox)).toEqual([PUBLIC, 'allowed.test']);
  await sandbox.updateNetwork({ allowOut: ['other.test'], denyOut: ['0.0.0.0/0'] });
  expect(await reached(sandbox)).toEqual(['other.test']);
  const [fork] = await sandbox.fork();
  expect(await reached(fork)).toEqual(['other.test']);
  await sandbox.pause();
  await sandbox.updateNetwork({ allowInternetAccess: false });
  await sandbox.connect();
  expect(await reached(sandbox)).toEqual([]);
  await Promise.all([sandbox.kill(), fork.kill()]);
});
