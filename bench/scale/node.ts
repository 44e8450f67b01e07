import { randomBytes, randomUUID } from 'node:crypto';
import { ensureJoined } from '../../node-agent/join.js';
import { serveOn } from '../../node-agent/listener.js';
import { Unsent } from '../../node-agent/unsent.js';
import { Uplink } from '../../node-agent/uplink.js';
import { COORDINATOR_NAME } from '../../shared/certificates.js';
import { systemClock as clock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import { NodeServiceDefinition, PROTOCOL, UplinkServiceDefinition } from '../../shared/node-protocol.js';
import { Channel } from '../../shared/rpc/channel.js';
import { Port } from '../../shared/rpc/port.js';
import { formatEndpoint } from '../../shared/rpc/listen.js';
import { SIZES } from '../../shared/sizes.js';
import { GIB } from '../../shared/units.js';
import { Teardown } from '../../shared/teardown.js';
import { SimulatedComputer } from './computer.js';
import { RENEWAL_CAPACITY } from './load.js';

const ignore = () => {};
const log = { info: ignore, warn: ignore, error: console.error };
const store = { saveIdentity: ignore, saveComputer: ignore };
const fence = { set: ignore, heard: ignore };
const CAPACITY = {
  memoryBytes: 256 * GIB,
  ownDisks: true,
  proxies: true,
  diskFreeBytes: 1024 * GIB,
  sizes: SIZES.map(({ name }) => name),
};

/** The node agent's own join, uplink and listener, with no engine and no disk behind them. */
export class SimulatedNode {
  id = `n${randomBytes(6).toString('hex')}`;
  computers = new Map();
  /** More than one means that its stream broke. */
  connections = 0;
  #host = { clock, log, store, identity: { nodeId: this.id }, unsent: new Unsent() };
  #teardown = new Teardown();

  add(id, size, past) {
    const computer = new SimulatedComputer(this.#host, id, size, past);
    this.computers.set(id, computer);
    return computer;
  }

  /** Resolves once the coordinator has taken it in. */
  async join(coordinator, ticket) {
    const addresses = [coordinator];
    const credentials = await ensureJoined(store, this.#host.identity, { addresses, ticket });
    const port = await Port.open('--listen', { host: '127.0.0.1', port: 0 });
    const address = formatEndpoint(port.endpoint);
    const computers = {
      all: () => this.computers.values(),
      find: (id) => this.computers.get(id),
      capacity: () => CAPACITY,
    };
    const uplink = new Uplink(this.#host, computers, fence, {
      addresses,
      dial: () => this.#dial(coordinator, credentials),
      hello: { protocol: PROTOCOL, version: 'simulated', hostname: this.id, address, runId: randomUUID() },
      renewalCapacity: RENEWAL_CAPACITY,
    });
    const { offer, close } = serveOn(port, credentials);
    offer(NodeServiceDefinition, this.#nodeService(), { onFault: console.error });
    this.#teardown.add(close);
    this.#teardown.add(() => uplink.stop());
    await uplink.joined;
  }

  stop() {
    return this.#teardown.run();
  }

  #nodeService() {
    const tell = ({ computerId }) => ({ report: this.computers.get(computerId)?.report() });
    const permit = ({ computerId, permits }) => {
      this.computers.get(computerId).permitsRevision = permits.revision;
      return tell({ computerId });
    };
    return {
      ping: () => ({}),
      inspect: tell,
      releaseTurn: tell,
      measure: tell,
      setPermits: permit,
      start: (request) => {
        const { computerId, createSize } = request;
        (this.computers.get(computerId) ?? this.add(computerId, createSize)).start();
        return permit(request);
      },
    };
  }

  #dial(address, credentials) {
    this.connections++;
    const channel = new Channel({
      address,
      tls: { ...credentials, serverName: COORDINATOR_NAME },
      unreachable: (details) => new CasuloError('UNAVAILABLE', details),
    });
    return { uplink: channel.stub(UplinkServiceDefinition), close: () => channel.close() };
  }
}
