import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { FileServiceDefinition, ProcessServiceDefinition } from '../shared/api.js';
import { systemClock as clock } from '../shared/clock.js';
import { CasuloError, SetupError } from '../shared/errors.js';
import { lockFolder } from '../shared/folder-lock.js';
import type { Log } from '../shared/log.js';
import { InsideServiceDefinition, NodeServiceDefinition, UplinkServiceDefinition } from '../shared/node-protocol.js';
import { Channel } from '../shared/rpc/channel.js';
import * as net from '../shared/rpc/listen.js';
import { bearerGuard, serve } from '../shared/rpc/serve.js';
import { Teardown } from '../shared/teardown.js';
import { createServices } from './api.js';
import { cgroupOf } from './cgroups/linux.js';
import { checkCgroups, checkSameEngine, defaultNodeMemory } from './checks.js';
import { Computers } from './computers/computers.js';
import { Upkeep } from './computers/upkeep.js';
import type { EngineConnection } from './engine/connect.js';
import { DockerEngine } from './engine/docker.js';
import { installGuest } from './guest/install.js';
import { linkToGuest } from './guest/link.js';
import type { Host } from './host.js';
import { NodeStore } from './store.js';
import { Unsent } from './unsent.js';
import { Uplink } from './uplink.js';

const KEEPALIVE_MS = 10_000;

export interface NodeAgentSettings {
  dataDir: string;
  coordinator: { address: string; token: string; tls?: { ca?: Buffer } };
  listen: net.Endpoint;
  /** The host name or address by which the coordinator reaches this listener. */
  advertiseHost?: string;
  security: net.ListenerSecurity;
  renewalCapacity: number;
  /** Unset: the host's, less a reserve. */
  memoryBytes?: number;
}

export interface NodeAgent {
  nodeId: string;
  memoryBytes: number;
  sizes: string[];
  /** Resolves once the coordinator has taken the node in. Rejects if it refuses the node. */
  joined: Promise<void>;
  /** Leaves the computers as they are. */
  stop(): Promise<void>;
}

export function startNodeAgent(
  settings: NodeAgentSettings,
  { docker, dockerHost }: EngineConnection,
  log: Log,
): Promise<NodeAgent> {
  return Teardown.guard(async (teardown) => {
    const { dataDir, listen, security } = settings;
    net.requireSecurity('--listen', listen, security);
    if (!settings.advertiseHost && net.reachedLocally(listen).host !== listen.host) {
      throw new SetupError(`--listen ${listen.host} names no one address. Give --advertise, the name of this host.`);
    }
    checkCgroups();
    await net.probePort('--listen', listen);

    teardown.add(lockFolder(dataDir, 'node-agent'));
    const store = new NodeStore(join(dataDir, 'node-agent.db'));
    teardown.add(() => store.close());
    const identity = store.identity();
    const engine = new DockerEngine(docker, identity, installGuest(dataDir));
    await checkSameEngine(store, identity, engine, dockerHost);
    const host: Host = { clock, log, engine, store, identity, unsent: new Unsent(), cgroupOf, linkToGuest };
    const computers = new Computers(host, settings.memoryBytes ?? (await defaultNodeMemory()));
    const upkeep = new Upkeep(host, computers);
    teardown.add(() => upkeep.stop());
    await upkeep.start();

    const token = randomBytes(32).toString('base64url');
    const server = net.createGrpcServer(KEEPALIVE_MS);
    teardown.add(() => server.forceShutdown());
    const services = createServices(computers);
    const options = {
      guard: bearerGuard(token),
      onFault: (err: unknown, method: string): void => log.error({ err, method }, 'a call failed'),
    };
    serve(server, NodeServiceDefinition, services.node, options);
    serve(server, ProcessServiceDefinition, services.processes, options);
    serve(server, FileServiceDefinition, services.files, options);
    serve(server, InsideServiceDefinition, services.inside, options);
    const { port } = await net.listenGrpc(server, listen, security);

    const channel = new Channel({
      ...settings.coordinator,
      keepaliveMs: KEEPALIVE_MS,
      unreachable: (details) => new CasuloError('UNAVAILABLE', `${settings.coordinator.address}: ${details}`),
    });
    teardown.add(() => channel.close());
    const address = net.formatEndpoint({ host: settings.advertiseHost ?? listen.host, port });
    const uplink = new Uplink(host, computers, {
      coordinator: channel.stub(UplinkServiceDefinition),
      listener: { address, token, tls: security.tls !== undefined },
      renewalCapacity: settings.renewalCapacity,
    });
    teardown.add(() => uplink.stop());

    return {
      nodeId: identity.nodeId,
      memoryBytes: computers.memoryBytes,
      sizes: computers.sizes.map((size) => size.name),
      joined: uplink.joined,
      stop: () => teardown.run(),
    };
  });
}
