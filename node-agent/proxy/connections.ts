// Finds out which name a computer's connection is for, and how it is to be carried.
import { setMaxListeners } from 'node:events';
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { RefusalReason } from '../../shared/api.js';
import { systemClock as clock } from '../../shared/clock.js';
import type { Target } from '../network/policy.js';
import type { Addresses } from './addresses.js';
import { type Client, type Gate, Refused } from './gate.js';
import { type Greeting, readGreeting, spoken } from './greeting.js';
import { Relay, reset } from './relay.js';
import { Requests } from './requests.js';
import type { Settings } from './settings.js';

const [HTTP_PORT, HTTPS_PORT] = [80, 443];
const HTTP_1 = 'http/1.1';
/** A browser opens connections ahead of need. */
const GREETING_MS = 60_000;
/** On other ports, a computer that is silent for this long is taken to wait for the server to speak first. */
const SILENCE_MS = { allowed: 20, otherwise: 2000 };
/** TLS's fatal alert "access denied", which a program reports as such, and does not take for a passing fault. */
const ACCESS_DENIED = Buffer.of(21, 3, 3, 0, 2, 2, 49);
const GOODBYE_MS = 1000;

export class Connections {
  private readonly requests: Requests;

  constructor(
    private readonly settings: Settings,
    private readonly addresses: Addresses,
    private readonly gate: Gate,
  ) {
    this.requests = new Requests(settings, gate);
  }

  async serve(socket: Socket): Promise<void> {
    const { localAddress = '', localPort: port = 0, remotePort = 0 } = socket;
    const closed = new AbortController();
    setMaxListeners(0, closed.signal);
    socket.on('close', () => closed.abort());
    const client: Client = {
      peer: { protocol: 'tcp', port: remotePort },
      gone: closed.signal,
      cut: () => reset(socket),
    };
    const unnamed: Target = { name: this.addresses.nameAt(localAddress) ?? localAddress, port, named: false };
    let greeting: Greeting | undefined;
    try {
      const forWeb = port === HTTP_PORT || port === HTTPS_PORT;
      if (!forWeb && (await this.serveSilent(socket, unnamed, client))) return;
      const timer = setTimeout(() => socket.destroy(), GREETING_MS);
      greeting = await readGreeting(socket).finally(() => clearTimeout(timer));
      if (greeting.is === 'http') return this.requests.serve(socket, client, port);
      if (greeting.is === 'tls' && greeting.name)
        return await this.serveTls(socket, { name: greeting.name, port, named: true }, client);
      // A web server might read a name in it that was not found here. And TLS to a credential's host is never left closed.
      const { policy } = this.settings;
      const unreadable = forWeb && greeting.is === 'other' && !policy.network.internet;
      if (unreadable || (greeting.is === 'tls' && policy.credentialsFor(unnamed.name, port).length > 0))
        await this.gate.refuse(unnamed, RefusalReason.OTHER_HOST, client);
      await this.gate.admit(unnamed, client);
      await this.relay(socket, unnamed, client);
    } catch (error) {
      if (!(error instanceof Refused) || greeting?.is !== 'tls') return reset(socket);
      socket.setTimeout(GOODBYE_MS, () => socket.destroy());
      socket.end(ACCESS_DENIED).resume();
    }
  }

  /** For protocols in which the server speaks first. False if the computer does after all. */
  private async serveSilent(socket: Socket, target: Target, client: Client): Promise<boolean> {
    const decided = new AbortController();
    const spoke = spoken(socket, decided.signal).then(() => false);
    const allowed = this.settings.policy.connection(target).is === 'allowed';
    const silence = clock.sleep(SILENCE_MS[allowed ? 'allowed' : 'otherwise'], decided.signal).then(() => true);
    try {
      if (!(await Promise.race([spoke, silence]))) return false;
      await this.gate.admit(target, client);
      const relay = new Relay(socket);
      const server = await this.gate.dial(target, client, (to) => relay.connect(to));
      relay.listenTo(server);
      const serverFirst = await Promise.race([spoke, relay.serverSpoke.then(() => true)]);
      decided.abort();
      if (serverFirst) relay.join(server);
      else server.destroy();
      return serverFirst;
    } finally {
      decided.abort();
    }
  }

  private async serveTls(socket: Socket, target: Target, client: Client): Promise<void> {
    await untilGivenUp(socket, this.gate.admit(target, client));
    const { name, port } = target;
    const [match] = this.settings.policy.credentialsFor(name, port);
    // Whatever protocol it offers, or the computer could choose to have its Host unchecked and its answers unmasked.
    if (match) {
      const secureContext = this.settings.contextFor(match);
      const opened = new TLSSocket(socket, { isServer: true, secureContext, ALPNProtocols: [HTTP_1] });
      opened.on('error', () => opened.destroy());
      return this.requests.serve(opened, client, port, name);
    }
    // Once the host has a credential, the program must connect again to get it.
    this.gate.cutUnless((policy) => policy.credentialsFor(name, port).length === 0, client);
    await this.relay(socket, target, client);
  }

  private async relay(socket: Socket, target: Target, client: Client): Promise<void> {
    const relay = new Relay(socket);
    const server = await this.gate.dial(target, client, (to) => relay.connect(to));
    relay.listenTo(server);
    relay.join(server);
  }
}

/** A socket tells of its end only once it has been read. A program that ends in the middle of a handshake has given up. */
async function untilGivenUp(socket: Socket, wait: Promise<void>): Promise<void> {
  const hello = socket.read() as Buffer | null;
  const giveUp = (): void => void socket.destroy();
  socket.on('end', giveUp).read(0);
  await wait.finally(() => socket.off('end', giveUp));
  if (hello) socket.unshift(hello);
}
