// Every address here is a mock's, in namespaces that have no route out.
import { Start } from 'casulo';
import { expect, test } from 'vitest';
import { ip } from './harness/hosts.js';
import { run } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';
import { readUntil, until } from './harness/wait.js';
import { OTHER_PRIVATE, OTHER_PUBLIC, PRIVATE, PUBLIC, RESOLVER, WorldFleet } from './harness/world.js';

const [HOST_PUBLIC, GATEWAY] = ['203.0.113.99', '172.17.0.1'];

let fleet, casulo, api, host, world, targets;
useCluster(
  { nodes: [{ nodeMemory: '64gb' }] },
  async (started) => {
    ({ casulo, api, world } = fleet = started);
    [host] = fleet.hosts;
    await ip(`-n ${host.namespace} address add ${HOST_PUBLIC}/32 dev uplink`);
    await world.serveOn(host, 8080);
    const mocks = [PUBLIC, OTHER_PUBLIC, PRIVATE, OTHER_PRIVATE, HOST_PUBLIC, GATEWAY, host.address];
    targets = [...mocks.map((address) => `${address}/8080`), `${host.address}/7414`, 'mock.test/8080'];
  },
  WorldFleet,
);

const probe = (list) =>
  `for target in ${list.join(' ')}; do timeout 3 bash -c ": </dev/tcp/$target" 2>/dev/null && echo $target; done; true`;
const hostsIn = (text) =>
  text
    .split('\n')
    .filter(Boolean)
    .map((target) => target.split('/')[0]);
async function reached(workspace, list = targets) {
  await workspace.writeFile('/tmp/probe', probe(list));
  const { stdout, exitCode } = await workspace.exec('sudo bash /tmp/probe');
  expect(exitCode).toBe(0);
  return hostsIn(stdout);
}
const begin = async (network) => {
  const conversation = await fleet.conversationOf({ network });
  return Object.assign(await casulo.beginTurn(conversation), { conversation });
};

test('a container without rules reaches every mock, so the refusals below are the rules', async () => {
  const container = await host.docker.createContainer({
    Image: 'casulo/computer:1cpu-512mb',
    Cmd: ['bash', '-c', probe(targets)],
    Tty: true,
  });
  await container.start().then(() => container.wait());
  expect(
    String(await container.logs({ stdout: true }))
      .trim()
      .split('\r\n'),
  ).toEqual(targets);
  await container.remove();
});

test.each([
  [[], [PUBLIC, OTHER_PUBLIC, 'mock.test']],
  [['none'], []],
  [[PUBLIC], [PUBLIC]],
  [
    [PUBLIC, 'mock.test'],
    [PUBLIC, 'mock.test'],
  ],
  [['10.99.0.0/24'], [PRIVATE]],
  [
    ['203.0.113.0/24', '172.16.0.0/12'],
    [PUBLIC, OTHER_PUBLIC],
  ],
  [
    ['internet', OTHER_PRIVATE, HOST_PUBLIC],
    [PUBLIC, OTHER_PUBLIC, OTHER_PRIVATE, HOST_PUBLIC, 'mock.test'],
  ],
])('with the network %j, root in a computer reaches %j', async (network, expected) => {
  expect(await reached(await begin(network))).toEqual(expected);
});

test("a neighbour's port is closed, even to a computer that is allowed the whole bridge", async () => {
  const server = await begin([]);
  await readUntil(await server.spawn('python3 -u -m http.server 8000', { background: true }), 'Serving');
  const address = (await server.exec('hostname -I')).stdout.trim();
  expect(await reached(server, [`${address}/8000`])).toEqual([address]);
  for (const network of [[], ['172.17.0.0/16']])
    expect(await reached(await begin(network), [`${address}/8000`])).toEqual([]);
});

test('root can open no raw socket, change no rule, and make no namespace', async () => {
  const turn = await begin([]);
  await turn.writeFile(
    'try.py',
    `import socket, struct
def flush_rules():
    link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)
    message = lambda kind, flags, resource: struct.pack('=IHHII', 20, kind, flags, 0, 0) + struct.pack('!BBH', 0, 0, resource)
    link.send(message(16, 1, 10) + message(0xa02, 5, 0) + message(17, 1, 10))
    code = -struct.unpack('=i', link.recv(4096)[16:20])[0]
    if code: raise OSError(code, '')
for attempt in [lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW), lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, 255), flush_rules]:
    try: attempt(); print('allowed')
    except PermissionError: print('refused')`,
  );
  expect((await turn.exec('sudo unshare --version')).exitCode).toBe(0);
  expect((await turn.exec('sudo python3 try.py; sudo unshare --user --net true || echo refused')).stdout).toBe(
    'refused\n'.repeat(4),
  );
});

test('the rule set refuses link-local and metadata addresses, and the host has none of it', async () => {
  const { computerId } = await begin(['internet', '169.254.0.0/16']);
  const { Pid } = (await host.container(computerId).inspect()).State;
  const rules = await run('nsenter', [`--net=/proc/${Pid}/ns/net`, 'nft', 'list', 'chain', 'inet', 'casulo', 'output']);
  const inOrder = [
    'ip6 daddr fd00:ec2::254 goto refuse',
    'ip daddr 169.254.169.254 goto refuse',
    'ip daddr 169.254.0.0/16 goto allow',
    'ip6 daddr fe80::/9 goto refuse',
    'ip daddr 0.0.0.0/0 goto allow',
  ];
  expect(
    rules
      .split('\n')
      .map((line) => line.trim())
      .filter((line) => inOrder.includes(line)),
  ).toEqual(inOrder);
  expect(await run('nsenter', [`--net=/run/netns/${host.namespace}`, 'nft', 'list', 'tables'])).not.toContain('casulo');
});

test('a change of network reaches a hibernated computer at its next turn, and keeps its processes', async () => {
  const turn = await begin([]);
  await turn.end();
  await api.computers.hibernateComputer({ computerId: turn.computerId });
  await api.agents.putAgent({ agent: { id: turn.conversation.agentId, network: [PRIVATE] } });
  await casulo.turn(turn.conversation, async (next) =>
    expect([next.start, await reached(next)]).toEqual([Start.CONTINUED, [PRIVATE]]),
  );
});

test('the first process of a restarted computer gets nothing out, nor does a resolver of its own choosing', async () => {
  const turn = await begin([]);
  const knock = `while sleep 0.005; do : </dev/tcp/${OTHER_PRIVATE}/8080; done 2>>/tmp/knocks &`;
  await turn.writeFile('tini', `#!/bin/bash\n${knock}\nexec /usr/bin/tini.real "$@"`, { mode: 0o755 });
  await turn.exec('sudo mv /usr/bin/tini{,.real} && sudo mv tini /usr/bin');
  await turn.end();
  await api.computers.resizeComputer({ computerId: turn.computerId, size: '1cpu-512mb' });
  // A node agent that has seen no unused computer must find the resolvers by itself.
  await host.agent.stop();
  await fleet.startNode(host);
  const heard = world.connections.length;
  await casulo.turn(turn.conversation, async (next) => {
    await next.exec('until grep -q refused /tmp/knocks; do sleep 0.05; done');
    expect(await reached(next, ['mock.test/8080'])).toEqual(['mock.test']);
    await next.exec(`echo nameserver ${OTHER_PRIVATE} | sudo tee /etc/resolv.conf`);
    expect(await reached(next, ['mock.test/8080'])).toEqual([]);
  });
  await until('the world to hear of it', () => world.connections.length > heard);
  expect(world.connections.slice(heard)).toEqual([{ address: PUBLIC, port: 8080 }]);
  expect(world.queries.filter(({ resolver }) => resolver !== RESOLVER)).toEqual([]);
});
