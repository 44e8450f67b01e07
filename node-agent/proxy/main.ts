// One computer's proxy. It answers the computer's lookups, and carries its connections to names. It is a process of its
// own, which listen.pl starts, so that neither its traffic nor a flood passes through the node agent, and so that it runs
// on while that restarts. Its sockets are inside the computer's network namespace, and the process is outside.
// Arguments: its folder, and the descriptors of its three sockets and of its file of addresses.
import { createSocket } from 'node:dgram';
import { writeFileSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { setPriority } from 'node:os';
import { LIMITS } from '../../shared/limits.js';
import { PROXY_ID } from '../network/proxy-protocol.js';
import { Addresses } from './addresses.js';
import { Connections } from './connections.js';
import { Gate } from './gate.js';
import { Lookups } from './lookups.js';
import { Reporter } from './reporter.js';
import { Resolver } from './resolver.js';
import { Settings } from './settings.js';

const IDLE_MS = 30_000;
const TICK_MS = 100;
/** Behind the node agent, so that a flood delays no command. */
const NICENESS = 5;

const [folder = '', ...descriptors] = process.argv.slice(2);
const [udpLookups = -1, tcpLookups = -1, named = -1, addressFile = -1] = descriptors.map(Number);

setPriority(NICENESS);
// The node agent's own score spares it when the host is short of memory. This process can be started again.
writeFileSync('/proc/self/oom_score_adj', '500');
process.setgroups?.([]);
process.setgid?.(PROXY_ID);
process.setuid?.(PROXY_ID);
process.stdin.on('close', () => process.exit()).resume();

const settings = new Settings(folder);
const reporter = new Reporter(folder);
const resolver = new Resolver(() => settings.pinnedResolvers);
const addresses = new Addresses(addressFile);
const gate = new Gate(settings, resolver, reporter);
const lookups = new Lookups(settings, resolver, addresses, reporter);
const connections = new Connections(settings, addresses, gate);
const work = { sockets: 0, at: performance.now() };

function serve(fd: number, most: number, handle: (socket: Socket) => Promise<void>): void {
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
    work.sockets++;
    socket.on('error', () => undefined);
    socket.on('close', () => Object.assign(work, { sockets: work.sockets - 1, at: performance.now() }));
    handle(socket).catch(() => socket.destroy());
  });
  server.maxConnections = most;
  server.listen({ fd });
}

void reporter.connect().then(() => {
  const udp = createSocket('udp4', (query, { address, port }) => {
    work.at = performance.now();
    void lookups
      .answer(query, { protocol: 'udp', port })
      .then((answer) => answer && udp.send(answer, port, address, () => undefined))
      .catch(() => undefined);
  });
  udp.bind({ fd: udpLookups });
  serve(tcpLookups, LIMITS.proxy.lookups, (socket) => lookups.serve(socket));
  serve(named, LIMITS.proxy.connections, (socket) => connections.serve(socket));

  setInterval(() => {
    settings.refresh();
    reporter.tick();
    // What comes after this waits in the kernel for the next proxy.
    if (work.sockets === 0 && performance.now() - work.at > IDLE_MS && reporter.handOver()) process.exit();
  }, TICK_MS);
});
