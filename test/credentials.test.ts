import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { Casulo, ComputerState, TokenRole, TurnState } from 'casulo';
import { afterEach, describe, expect, test } from 'vitest';
import { COORDINATOR_NAME } from '../shared/certificates.js';
import { Frame, HEARTBEAT_MS } from '../shared/console-protocol.js';
import { CasuloError } from '../shared/errors.js';
import {
  JoinServiceDefinition,
  NodeServiceDefinition,
  PROTOCOL,
  UplinkServiceDefinition,
} from '../shared/node-protocol.js';
import { Channel } from '../shared/rpc/channel.js';
import { Port, grpcHandler, secured } from '../shared/rpc/port.js';
import { createGrpcServer } from '../shared/rpc/listen.js';
import { serve } from '../shared/rpc/serve.js';
import { freePort, run, runCasulo, toFlags } from './harness/programs.js';
import { useCluster } from './harness/use-cluster.js';
import { readUntil, refusal, until } from './harness/wait.js';
import { openSocket } from './harness/web.js';

let cluster, api;
useCluster({}, (started) => ({ api } = cluster = started));
const open = [];
const closing = (thing) => (open.push(thing), thing);
afterEach(() => open.splice(0).forEach((thing) => thing.close()));

const clientWith = (token) => closing(new Casulo({ address: cluster.address, token }));
const dial = (address, service, options) =>
  closing(new Channel({ address, ...options, unreachable: (details) => new CasuloError('UNAVAILABLE', details) })).stub(
    service,
  );

function realNode() {
  const records = new Database(join(cluster.folder, 'node-0/node-agent.db'), { readonly: true });
  return JSON.parse(closing(records).prepare('SELECT body FROM identity').get().body);
}

/** Joins as a node agent would, with a key of the test's own. */
async function joinAs(nodeId) {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const tls = { ca: realNode().credentials.ca, serverName: COORDINATOR_NAME };
  const { certificate } = await dial(cluster.nodeAddress, JoinServiceDefinition, {
    tls,
    token: cluster.ticket.joinToken,
  }).join({
    nodeId,
    publicKey: publicKey.export({ type: 'spki', format: 'der' }),
  });
  return { ...tls, cert: certificate, key: privateKey.export({ type: 'pkcs8', format: 'pem' }) };
}

const hello = (rest) => [{ hello: { protocol: PROTOCOL, address: '127.0.0.1:1', ...rest } }];

describe('API tokens', () => {
  test("a revoked one takes the console's unused downloads with it", async () => {
    const { token, secret } = await api.tokens.createToken({ name: 'downloads', role: TokenRole.CALLER });
    const url = `http://${cluster.httpAddress}/console/downloads/`;
    const ticket = await fetch(url, { method: 'POST', body: 'x', headers: { authorization: `Bearer ${secret}` } });
    expect(ticket.status).toBe(200);
    await api.tokens.revokeToken({ tokenId: token.id });
    expect((await fetch(url + (await ticket.text()))).status).toBe(403);
  });

  test('are made, listed without their secrets, and revoked along with their open streams', async () => {
    const { stdout, stderr } = await cluster.cli(['token', 'create', 'chat backend']);
    const [secret, [id]] = [stdout.trim(), /k[\da-f]{12}/.exec(stderr)];
    const listing = (await cluster.cli(['token', 'ls'])).stdout;
    expect(listing).toMatch(new RegExp(`${id} +chat backend +caller +\\w+ +valid`));
    expect(readFileSync(join(cluster.dataDir, 'coordinator.db-wal'), 'latin1').includes(id)).toBe(true);
    expect(listing + readFileSync(join(cluster.dataDir, 'coordinator.db-wal'), 'latin1')).not.toContain(secret);
    const turn = await clientWith(secret).beginTurn(cluster.conversation());
    const command = await turn.spawn('echo up; sleep 600');
    await readUntil(command, 'up');

    expect((await cluster.cli(['token', 'revoke', id])).code).toBe(0);
    const revoked = { reason: 'UNAUTHENTICATED', message: expect.stringContaining('was revoked') };
    expect(await refusal(command.wait())).toMatchObject(revoked);
    expect(await refusal(turn.end())).toMatchObject(revoked);
    expect((await cluster.cli(['token', 'revoke', 'chat backend'])).stderr).toContain('There is no token');
  });

  test('expire', async () => {
    const { secret } = await api.tokens.createToken({ name: 'brief', lifetime: { nanos: 1e8 } });
    const error = await until('the refusal', () =>
      clientWith(secret)
        .api.agents.listSizes({})
        .then(
          () => {},
          (refused) => refused,
        ),
    );
    expect([error.reason, error.message]).toEqual(['UNAUTHENTICATED', expect.stringContaining('The token expired at')]);
  });

  test('do only what their role allows', async () => {
    const make = async (role) => (await api.tokens.createToken({ name: 'x', role })).secret;
    const secrets = [
      ...(await Promise.all([TokenRole.CALLER, TokenRole.ADMIN, TokenRole.METRICS].map(make))),
      cluster.ticket.joinToken,
    ];
    const tls = { ca: realNode().credentials.ca, serverName: COORDINATOR_NAME };
    const allowed = (call) =>
      call.then(
        () => true,
        ({ reason }) => {
          // Neither says anything of a role.
          expect(['UNAUTHENTICATED', 'UNAVAILABLE']).not.toContain(reason);
          return reason !== 'PERMISSION_DENIED';
        },
      );
    const rights = async (token) => [
      await allowed(clientWith(token).api.agents.listSizes({})),
      await allowed(clientWith(token).api.fleet.listNodes({})),
      await allowed(clientWith(token).api.tokens.listTokens({})),
      (await fetch(`http://${cluster.httpAddress}/metrics`, { headers: { authorization: `Bearer ${token}` } })).ok,
      await allowed(dial(cluster.nodeAddress, JoinServiceDefinition, { tls, token }).join({})),
    ];
    expect((await Promise.all(secrets.map(rights))).map((row) => row.map(Number).join(''))).toEqual([
      '10000',
      '11110',
      '00010',
      '00001',
    ]);
    expect((await fetch(`http://${cluster.httpAddress}/metrics`)).status).toBe(401);
  });
});

describe("the console's socket", () => {
  const connect = async () =>
    (await openSocket(`http://${cluster.httpAddress}/console/socket`)).on('error', () => undefined);

  test('refuses an unknown or unreadable call, and too many', async () => {
    const socket = await connect();
    const send = (call, $case, value) =>
      socket.send(Frame.encode({ call, tenant: '', part: { $case, value } }).finish());
    const refused = (id) =>
      until('a refusal', () =>
        socket.received.map((bytes) => Frame.decode(bytes)).find(({ call }) => call === id),
      ).then(({ part }) => part.value.reason);
    const list = '/casulo.v1.ComputerService/ListComputers';
    send(0, 'authorization', `Bearer ${cluster.token}`);
    send(2, 'method', '/casulo.v1.ComputerService/Nothing');
    send(3, 'method', list);
    send(3, 'message', Buffer.from([0x0a, 0x7f]));
    expect([await refused(2), await refused(3)]).toEqual(['UNSUPPORTED', 'INVALID_ARGUMENT']);
    for (let call = 101; call <= 165; call++) send(call, 'method', list);
    expect(await refused(165)).toBe('LIMIT_EXCEEDED');
    socket.send(Buffer.from([0xff]));
    await once(socket, 'close');
  });

  test('with no token may send little, and the oldest of too many makes room', async () => {
    const frame = (call, $case, value) => Frame.encode({ call, tenant: '', part: { $case, value } }).finish();
    const signIn = async () => {
      const socket = await connect();
      socket.send(frame(0, 'authorization', `Bearer ${cluster.token}`));
      socket.send(frame(1, 'message', Buffer.alloc(100_000)));
      await until('a heartbeat', () => socket.received.length > 0);
      return socket;
    };
    const early = await signIn();
    // The time is counted in the coordinator's heartbeats, which a loaded machine delays as it does the closing.
    const closed = async (socket, withinMs) => {
      const lastBeat = early.received.length + withinMs / HEARTBEAT_MS;
      await until('it to close', () => socket.readyState === socket.CLOSED || early.received.length >= lastBeat);
      expect(socket.readyState).toBe(socket.CLOSED);
    };
    for (const misuse of [
      (socket) => socket.send(frame(1, 'method', '/casulo.v1.ComputerService/ListComputers')),
      (socket) => socket.send(Buffer.alloc(20_000), { fin: false }),
      (socket) => Array.from({ length: 200 }, () => socket.ping(Buffer.alloc(125))),
    ]) {
      const socket = await connect();
      misuse(socket);
      // Sooner than it would for its silence.
      await closed(socket, 8000);
      expect(socket.received).toEqual([]);
    }
    const silent = [await connect()];
    while (silent.length <= 1000) silent.push(...(await Promise.all(Array.from({ length: 100 }, connect))));
    await closed(silent[0], 3000);
    const late = await signIn();
    await closed(silent.at(-1), 25_000);
    expect([early.readyState, late.readyState]).toEqual([early.OPEN, late.OPEN]);
    for (const socket of [early, late]) socket.close();
  });
});

describe('joining', () => {
  let folders = 0;
  async function attempt(changes) {
    const { joinToken, caFingerprint } = cluster.ticket;
    const flags = {
      dataDir: join(cluster.folder, `new-${++folders}`),
      coordinator: cluster.nodeAddress,
      joinToken,
      caFingerprint,
    };
    const { code, stderr } = await runCasulo([
      'node-agent',
      'install',
      ...toFlags({ ...flags, unitDir: cluster.folder, ...changes }),
    ]);
    expect([code, stderr]).toEqual([1, expect.stringMatching(/^casulo: .*\n$/)]);
    return stderr;
  }

  test('with a wrong, expired or revoked token, a wrong fingerprint or a wrong port is refused in one clear line', async () => {
    const expired = await api.fleet.createJoinToken({ lifetime: { nanos: 1e6 } });
    const revoked = await api.fleet.createJoinToken({});
    const { tokens } = await api.tokens.listTokens({});
    await api.tokens.revokeToken({ tokenId: tokens.find(({ expireTime }) => +expireTime === +revoked.expireTime).id });
    expect(await attempt({ joinToken: 'guess' })).toContain('The join token is wrong');
    expect(await attempt({ joinToken: expired.joinToken })).toContain('The join token expired');
    expect(await attempt({ joinToken: revoked.joinToken })).toContain('was revoked');
    expect(await attempt({ caFingerprint: 'ab'.repeat(32) })).toContain('so the join token was not sent');
    expect(await attempt({ coordinator: cluster.address })).toContain('Give the --node-listen of every coordinator');
    expect((await api.fleet.listNodes({})).nodes).toHaveLength(1);
  });

  test("cannot take another node's id", async () => {
    expect((await refusal(joinAs(cluster.nodes[0].id))).message).toContain('by another key');
  });
});

describe('between the daemons', () => {
  test('a plaintext peer is told to use TLS, on either side', async () => {
    const { address } = await cluster.node(cluster.nodes[0].id);
    expect((await refusal(dial(cluster.nodeAddress, UplinkServiceDefinition).connect(hello()))).reason).toBe(
      'TLS_REQUIRED',
    );
    expect((await refusal(dial(address, NodeServiceDefinition).ping({}))).reason).toBe('TLS_REQUIRED');
  });

  test("no certificate, a stranger's, a revoked one and a newer protocol are refused with their reasons", async () => {
    const connect = (tls, said) =>
      refusal(dial(cluster.nodeAddress, UplinkServiceDefinition, { tls }).connect(hello(said)));
    const own = await joinAs('n00000000000a');
    const pem = await run('sh', [
      '-c',
      `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=${cluster.nodes[0].id}`,
    ]);
    expect((await connect({ ...own, cert: undefined, key: undefined })).message).toContain('has no certificate');
    expect((await connect({ ...own, cert: pem, key: pem })).message).toContain(
      "not from this installation's authority",
    );
    expect((await connect(own, { protocol: PROTOCOL + 1 })).message).toContain('Upgrade the coordinators first');
    expect((await connect(own, { address: `127.0.0.1:${await freePort()}` })).message).toContain(
      'cannot reach the node agent',
    );
    expect((await cluster.cli(['node', 'ls'])).stdout).toContain('n00000000000a: The coordinator cannot reach');
    await api.fleet.revokeNode({ nodeId: 'n00000000000a' });
    expect((await connect(own)).reason).toBe('NODE_REVOKED');
    expect((await refusal(joinAs('n00000000000a'))).reason).toBe('NODE_REVOKED');
  });

  test('a node can neither call another, nor speak for its computers', async () => {
    const turn = await cluster.casulo.beginTurn(cluster.conversation());
    const tls = await joinAs('n00000000000b');
    const { address } = await cluster.node(cluster.nodes[0].id);
    const serverName = /DNS:(.*)/.exec(
      await run('openssl', ['x509', '-noout', '-text'], realNode().credentials.cert),
    )[1];
    const direct = dial(address, NodeServiceDefinition, { tls: { ...tls, serverName } }).erase({
      computerId: turn.computerId,
    });
    expect((await refusal(direct)).message).toContain('no certificate of a coordinator');

    const [server, door] = [createGrpcServer(), closing(await Port.open('', { host: '127.0.0.1', port: 0 }))];
    serve(server, NodeServiceDefinition, { ping: () => ({}) }, { onFault() {} });
    door.setHandler(secured(tls, '', grpcHandler(server)));
    const done = new AbortController();
    async function* lies() {
      yield* hello({ address: `127.0.0.1:${door.endpoint.port}` });
      yield {
        synced: true,
        reports: [{ computerId: turn.computerId, state: ComputerState.DISCARDED, size: '2cpu-2gb', sequence: 99 }],
      };
      await new Promise((resolve) => done.signal.addEventListener('abort', resolve));
    }
    const heard = dial(cluster.nodeAddress, UplinkServiceDefinition, { tls }).connect(lies());
    // Either answer shows that the coordinator has dealt with the report.
    let answer;
    try {
      for await (const { ready } of heard) {
        if (!ready) continue;
        answer = 'ready';
        break;
      }
    } catch ({ message }) {
      answer ??= message;
    }
    done.abort();
    expect(answer).toMatch(/^ready$|could not apply a report/);
    await cluster.event('node.joined', 'n00000000000b');
    expect([(await cluster.computer(turn.computerId)).state, (await cluster.turn(turn.id)).state]).toEqual([
      ComputerState.RUNNING,
      TurnState.BUSY,
    ]);
  });
});
