// The internet of the tests: a network namespace with no route out, whose sockets are served by the test's own process.
import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { isIP } from 'node:net';
import { join } from 'node:path';
import { pipeline, Readable } from 'node:stream';
import { createSecureContext } from 'node:tls';
import dns from 'dns-packet';
import { WebSocketServer } from 'ws';
import { MIB } from '../../shared/units.js';
import { newAuthority } from './authority.js';
import { Fleet } from './fleet.js';
import { ip, RESOLVER } from './hosts.js';

export { RESOLVER };
export const [PUBLIC, OTHER_PUBLIC, PUBLIC_V6] = ['203.0.113.10', '203.0.113.20', '2001:db8::10'];
export const [PRIVATE, OTHER_PRIVATE, PRIVATE_V6] = ['10.99.0.10', '10.99.1.10', 'fd99::10'];
export const OTHER_RESOLVER = '10.99.0.54';
/** `echo` sends back what it gets, over TCP and UDP. `greeter` says GREETING first. */
export const PORTS = { http: 80, otherHttp: 8080, https: 443, otherHttps: 8443, echo: 7000, greeter: 22 };
export const GREETING = 'SSH-2.0-mock\r\n';

const ADDRESSES = [PUBLIC, OTHER_PUBLIC, PRIVATE, OTHER_PRIVATE, RESOLVER, OTHER_RESOLVER];
const [LINK_V6, NXDOMAIN] = ['fd98::', 3];
const BLOCK = randomBytes(MIB);

function* blocks(bytes) {
  for (; bytes > 0; bytes -= BLOCK.length) yield BLOCK.subarray(0, bytes);
}

export class World {
  /** A name's address, or null if there is no such name. Every other name is at PUBLIC. */
  records = new Map();
  /** Every lookup: { name, type, resolver }. */
  queries = [];
  /** Every TCP connection: { address, port }. */
  connections = [];
  /** Every datagram to the echo port: { address, text }. */
  datagrams = [];
  /** Every HTTP request and WebSocket: { host, url, method, headers, secure, address }. */
  requests = [];
  /** By the first part of the path, on every name. Any other request is answered with "reached". */
  routes = {
    echo: ({ headers }, response) => response.end(JSON.stringify(headers)),
    redirect: ({ url }, response) => response.writeHead(302, { location: url.split('?')[1] }).end(),
    endless: (_, response) => response.write('first\n'),
    bytes: ({ url }, response) => {
      const bytes = Number(url.split('/')[2]);
      pipeline(Readable.from(blocks(bytes)), response.writeHead(200, { 'content-length': bytes }), () => {});
    },
  };
  /** By name, before the routes. */
  sites = new Map();
  /** It echoes each message, unless a test replaces this. */
  onWebSocket = (socket) => socket.on('message', (data, binary) => socket.send(data, { binary }));
  #open = new Set();

  static async start(network) {
    const world = new World();
    const outside = (world.outside = await network.addNamespace('world'));
    for (const address of [...ADDRESSES, PUBLIC_V6, PRIVATE_V6, `${LINK_V6}1/64`])
      await ip(`-n ${outside.namespace} address add ${address} dev uplink${address.includes(':') ? ' nodad' : ''}`);
    [world.authority, world.stranger] = await Promise.all(['Mock world', 'Stranger'].map(newAuthority));
    world.authorityFile = join(outside.folder, 'authority.pem');
    writeFileSync(world.authorityFile, world.authority.pem, { mode: 0o644 });
    await world.#serve();
    return world;
  }

  /** Gives a host routes to the world, and has its node agent trust the world's authority from its next start. */
  async connect(host) {
    const route = (to, via) => ip(`-n ${host.namespace} route add ${to} via ${via}`);
    await ip(`-n ${host.namespace} address add ${LINK_V6}${host.address.split('.')[3]}/64 dev uplink nodad`);
    for (const address of ADDRESSES) await route(address, this.outside.address);
    for (const address of [PUBLIC_V6, PRIVATE_V6]) await route(address, `${LINK_V6}1`);
    host.env.NODE_EXTRA_CA_CERTS = this.authorityFile;
  }

  /** Has a computer's system trust the world's authority, as it does the real ones. */
  async trustIn(workspace) {
    await workspace.writeFile('/tmp/world.crt', this.authority.pem);
    const { exitCode, stderr } = await workspace.exec(
      'sudo cp /tmp/world.crt /usr/local/share/ca-certificates && sudo update-ca-certificates',
    );
    if (exitCode !== 0) throw new Error(stderr);
  }

  requestsTo(name) {
    return this.requests.filter(({ host }) => host === name);
  }

  /** Serves HTTP on a port of a host's own addresses. */
  serveOn(host, port) {
    return this.#listen(host, { [port]: (socket) => this.web.emit('connection', socket) });
  }

  stop() {
    for (const each of this.#open) each[each.destroy ? 'destroy' : 'close']();
  }

  async #serve() {
    const contexts = new Map();
    // Names that begin with "untrusted." have a certificate that nobody trusts, and "misnamed." another name's.
    const SNICallback = (name, done) => {
      const authority = name.startsWith('untrusted.') ? this.stranger : this.authority;
      if (!contexts.has(name))
        contexts.set(name, authority.certify(name.replace(/^misnamed\./, 'other.')).then(createSecureContext));
      contexts.get(name).then((context) => done(null, context), done);
    };
    this.web = createServer();
    const secure = createSecureServer({ ...(await this.authority.certify('nameless.test')), SNICallback });
    for (const server of [this.web, secure]) {
      server.on('request', (request, response) => {
        const { host, url } = this.#record(request);
        const handle = this.sites.get(host) ?? this.routes[url.split(/[/?]/)[1]];
        return handle ? handle(request, response) : response.end('reached');
      });
      new WebSocketServer({ server, perMessageDeflate: true }).on('connection', (socket, request) => {
        this.#record(request);
        this.onWebSocket(
          socket.on('error', () => {}),
          request,
        );
      });
    }
    const to = (server) => (socket) => server.emit('connection', socket);
    await this.#listen(this.outside, {
      ...{ [PORTS.http]: to(this.web), [PORTS.otherHttp]: to(this.web) },
      ...{ [PORTS.https]: to(secure), [PORTS.otherHttps]: to(secure) },
      [PORTS.echo]: (socket) => socket.pipe(socket),
      [PORTS.greeter]: (socket) => (socket.write(GREETING), socket.pipe(socket)),
    });
    const wanted = ADDRESSES.flatMap((address) => [53, PORTS.echo].map((port) => ({ protocol: 'udp', address, port })));
    for (const socket of await this.#socketsIn(this.outside, wanted)) {
      const { address, port } = socket.address();
      socket.on('message', (data, from) => {
        if (port === PORTS.echo) this.datagrams.push({ address, text: String(data) });
        socket.send(port === PORTS.echo ? data : this.#answer(data, address), from.port, from.address);
      });
    }
  }

  #record({ url, method, headers, socket }) {
    const host = headers.host?.replace(/:\d+$/, '');
    this.requests.push({ host, url, method, headers, secure: !!socket.encrypted, address: addressOf(socket) });
    return { host, url };
  }

  #answer(query, resolver) {
    const { id, questions } = dns.decode(query);
    const [{ name, type }] = questions;
    this.queries.push({ name, type, resolver });
    const data = this.records.has(name) ? this.records.get(name) : PUBLIC;
    const answers = type === { 4: 'A', 6: 'AAAA' }[isIP(data ?? '')] ? [{ name, type, ttl: 0, data }] : [];
    const flags = dns.RECURSION_DESIRED | dns.RECURSION_AVAILABLE | (data ? 0 : NXDOMAIN);
    return dns.encode({ id, type: 'response', flags, questions, answers });
  }

  async #listen(host, handlers) {
    const wanted = Object.keys(handlers).map((port) => ({ protocol: 'tcp', address: '::', port }));
    for (const server of await this.#socketsIn(host, wanted)) {
      const { port } = server.address();
      server.on('connection', (socket) => {
        this.connections.push({ address: addressOf(socket), port });
        this.#open.add(socket.setNoDelay());
        socket.on('error', () => {}).on('close', () => this.#open.delete(socket));
        handlers[port](socket);
      });
    }
  }

  async #socketsIn({ namespace }, wanted) {
    const words = [`--net=/run/netns/${namespace}`, process.execPath, 'test/harness/sockets-in.js'];
    const opener = spawn('nsenter', words, { stdio: ['ignore', 'inherit', 'inherit', 'ipc'] });
    const sockets = [];
    try {
      for (const each of wanted) {
        opener.send(each);
        const [{ error }, socket] = await once(opener, 'message');
        if (error) throw new Error(error);
        this.#open.add(socket);
        sockets.push(socket);
      }
    } finally {
      opener.kill();
      await once(opener, 'exit');
    }
    return sockets;
  }
}

const addressOf = ({ localAddress }) => localAddress?.replace(/^::ffff:/, '');

/** A fleet whose hosts reach the world, and nothing else. */
export class WorldFleet extends Fleet {
  async addHost(name) {
    this.world ??= await World.start(this.network);
    const host = await super.addHost(name);
    await this.world.connect(host);
    return host;
  }

  /** Begins a turn of a new agent with these settings. Its curl, git and Python trust the world. */
  async beginWith(settings, options = {}) {
    const conversation = await this.conversationOf(settings);
    const turn = await this.casulo.beginTurn({ ...conversation, ...options });
    // Far quicker than update-ca-certificates.
    await turn.exec('sudo tee -a /etc/ssl/certs/ca-certificates.crt /tmp/world.pem', {
      stdin: this.world.authority.pem,
    });
    return Object.assign(turn, { conversation });
  }

  async stop() {
    this.world?.stop();
    await super.stop();
  }
}
