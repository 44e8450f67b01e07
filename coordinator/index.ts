import { existsSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import { join } from 'node:path';
import * as api from '../shared/api.js';
import { systemClock as clock } from '../shared/clock.js';
import { lockFolder } from '../shared/folder-lock.js';
import type { Log } from '../shared/log.js';
import type { NatsAddress } from '../shared/nats.js';
import { UplinkServiceDefinition } from '../shared/node-protocol.js';
import * as net from '../shared/rpc/listen.js';
import { bearerGuard, serve } from '../shared/rpc/serve.js';
import { Teardown } from '../shared/teardown.js';
import { ensureToken } from '../shared/tokens.js';
import { agentService } from './api/agent-service.js';
import { computerService } from './api/computer-service.js';
import { serveHealth, serveReflection } from './api/discovery.js';
import { fileService } from './api/file-service.js';
import { processService } from './api/process-service.js';
import { screenService } from './api/screen-service.js';
import { turnService } from './api/turn-service.js';
import { startCore } from './core.js';
import { connectJetStream } from './events/jetstream.js';
import { Relay } from './events/relay.js';
import { Links } from './links/links.js';
import { grpcDial } from './nodes/dial.js';
import { uplinkService } from './nodes/uplink.js';
import { openSqlite } from './store/sqlite.js';
import { Store } from './store/store.js';
import { checkTimers, keepaliveMs, type Timers } from './timers.js';
import { Gateway } from './web/gateway.js';

export interface CoordinatorSettings {
  dataDir: string;
  listen: net.Endpoint;
  httpListen: net.Endpoint;
  security: net.ListenerSecurity;
  /** The authority behind the node agents' certificates. */
  ca?: Buffer;
  /** Unset: events wait in the database. */
  nats?: NatsAddress;
  eventRetentionMs: number;
  /** Without a public URL, links name the HTTP listener itself. */
  links: { publicUrl?: URL; previewDomain: string; lifetimeMs: number };
  timers: Timers;
}

export interface Coordinator {
  endpoint: net.Endpoint;
  httpUrl: string;
  token: string;
  nodeToken: string;
  /** Adds a plaintext listener on loopback, for a node agent in this process: a public certificate would not name it. */
  listenForLocalNode(): Promise<net.Endpoint>;
  /** Resolves once the events so far are on NATS, or soon if that is away. */
  flushEvents(): Promise<void>;
  /** Leaves the computers as they are. */
  stop(): Promise<void>;
}

/** Refuses settings that cannot work, before anything is made. */
export async function checkCoordinatorSettings({
  dataDir,
  listen,
  httpListen,
  security,
  timers,
}: CoordinatorSettings): Promise<void> {
  checkTimers(timers);
  // Its ports would be in use too, but this is the cause.
  if (existsSync(dataDir)) lockFolder(dataDir, 'coordinator')();
  for (const [flag, endpoint] of [
    ['--listen', listen],
    ['--http-listen', httpListen],
  ] as const) {
    net.requireSecurity(flag, endpoint, security);
    await net.probePort(flag, endpoint);
  }
}

export function startCoordinator(settings: CoordinatorSettings, log: Log): Promise<Coordinator> {
  return Teardown.guard(async (teardown) => {
    const { dataDir, security, timers, nats } = settings;
    teardown.add(lockFolder(dataDir, 'coordinator'));
    const token = ensureToken(dataDir, 'api-token');
    const nodeToken = ensureToken(dataDir, 'node-token');
    const store = await Store.open(openSqlite(join(dataDir, 'coordinator.db')));
    teardown.add(() => store.close());
    const relay = nats && new Relay(store, () => connectJetStream(nats, settings.eventRetentionMs), clock, log);
    teardown.add(() => relay?.stop());
    const context = { clock, log, store, timers };
    const core = await startCore(context, grpcDial(keepaliveMs(timers), settings.ca));
    teardown.add(() => core.upkeep.stop());

    const http = security.tls ? createHttpsServer(security.tls) : createHttpServer();
    teardown.add(() => http.close());
    const httpEndpoint = await net.listenNet(http, '--http-listen', settings.httpListen);
    const httpUrl = `${security.tls ? 'https' : 'http'}://${net.formatEndpoint(net.reachedLocally(httpEndpoint))}`;
    const { publicUrl = new URL(httpUrl), ...linkSettings } = settings.links;
    const links = new Links(
      { ...linkSettings, publicUrl, key: ensureToken(dataDir, 'link-key') },
      clock,
      core.registry,
    );
    const gateway = new Gateway(http, core, links);
    teardown.add(() => gateway.stop());

    const server = net.createGrpcServer(keepaliveMs(timers));
    teardown.add(() => server.forceShutdown());
    const onFault = (err: unknown, method: string): void => log.error({ err, method }, 'a call failed');
    const forCallers = { guard: bearerGuard(token), onFault };
    serve(server, api.AgentServiceDefinition, agentService(core.agents), forCallers);
    serve(server, api.TurnServiceDefinition, turnService(core), forCallers);
    serve(server, api.ComputerServiceDefinition, computerService(core), forCallers);
    serve(server, api.ProcessServiceDefinition, processService(core), forCallers);
    serve(server, api.FileServiceDefinition, fileService(core), forCallers);
    serve(server, api.ScreenServiceDefinition, screenService(core, links), forCallers);
    const uplink = uplinkService(context, core.nodes, core.registry, core.reports);
    serve(server, UplinkServiceDefinition, uplink, { guard: bearerGuard(nodeToken), onFault });
    serveHealth(
      server,
      ['Agent', 'Turn', 'Computer', 'Process', 'File', 'Screen'].map((name) => `casulo.v1.${name}Service`),
    );
    serveReflection(server, forCallers.guard);
    const endpoint = await net.listenGrpc(server, settings.listen, security);

    return {
      endpoint,
      httpUrl,
      token,
      nodeToken,
      listenForLocalNode: () => net.listenGrpc(server, { host: '127.0.0.1', port: 0 }, { insecure: false }),
      flushEvents: async () => relay?.flush(),
      stop: () => teardown.run(),
    };
  });
}
