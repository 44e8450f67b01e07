// All that runs while this coordinator is the active one. It starts from the database each time, as after a restart.
import { LinkServer } from '../gateway/web/link-server.js';
import type { HttpHandler } from '../gateway/web/listener.js';
import { TokenRole } from '../shared/api.js';
import { fingerprintOf, GATEWAY_NAME } from '../shared/certificates.js';
import { systemClock as clock } from '../shared/clock.js';
import { ConsoleServiceDefinition } from '../shared/console-protocol.js';
import { CasuloError } from '../shared/errors.js';
import type { Log } from '../shared/log.js';
import { GatewayServiceDefinition, JoinServiceDefinition } from '../shared/node-protocol.js';
import { createGrpcServer } from '../shared/rpc/listen.js';
import { commonNameOf, type ConnectionHandler, grpcHandler, refusing, secured } from '../shared/rpc/port.js';
import { offerOn, serve } from '../shared/rpc/serve.js';
import { Teardown } from '../shared/teardown.js';
import { consoleService } from './api/console-service.js';
import { serveHealth, serveReflection } from './api/discovery.js';
import { gatewayService } from './api/gateway-service.js';
import { joinService } from './api/join-service.js';
import { LocalApi } from './api/local.js';
import { localAdmitter } from './api/visit.js';
import { openBucket } from './bucket/open.js';
import { composeCoordinator, type Parts } from './compose.js';
import { Authority } from './credentials/authority.js';
import { certificateGuard } from './credentials/node-keys.js';
import { E2bServer } from './e2b/server.js';
import { Archive } from './events/archive.js';
import { connectJetStream } from './events/jetstream.js';
import { NatsLink } from './events/nats-link.js';
import { JetStreamEvents } from './events/stream.js';
import type { Metrics } from './metrics.js';
import { grpcDial } from './nodes/dial.js';
import type { CoordinatorSettings } from './settings.js';
import { keyFileAt } from './store/key-file.js';
import type { Lease } from './store/lease.js';
import { Store } from './store/store.js';
import { keepaliveMs } from './timers.js';
import { WebConsole } from './web/console.js';
import { relayedTo } from './web/relayed.js';
import { Routes } from './web/routes.js';
import { Deliveries } from './webhooks/deliveries.js';

/** What the process has, whether or not it is active. */
interface CoordinatorProcess {
  settings: CoordinatorSettings;
  log: Log;
  metrics: Metrics;
  /** From its data folder. */
  token: string;
  httpUrl: string;
  nodeAddresses: string[];
}

export interface Term extends Pick<Parts, 'core' | 'flushEvents' | 'finishCalls'> {
  caFingerprint: string;
  forCallers: ConnectionHandler;
  forNodes: ConnectionHandler;
  http: HttpHandler;
  /** Gives up the lease. */
  stop(): Promise<void>;
}

export function startTerm({ settings, log, metrics, ...own }: CoordinatorProcess, lease: Lease): Promise<Term> {
  return Teardown.guard(async (teardown) => {
    const { timers, nats, retention } = settings;
    teardown.add(() => lease.db.destroy());
    const store = await Store.open(lease.db, keyFileAt(settings.secretsKeyFile, settings.dataDir), lease.reader);
    teardown.add(() => store.settled());
    const { tracesKeptBy: reason } = store.vault;
    if (reason) log.warn({ reason }, "the database's files keep traces of secrets until the next start");
    const authority = await Authority.open(store);
    const credentials = await authority.coordinatorCredentials();
    const caFingerprint = fingerprintOf(authority.certificate);
    const link = new NatsLink(nats);
    teardown.add(() => link.close());
    const { publicUrl = new URL(own.httpUrl) } = settings.links;
    const bucket = settings.objectStore && (await openBucket(settings.objectStore));
    teardown.add(() => bucket?.close());
    const { tally, tallySave, tallyDelivery } = metrics;
    const context = { clock, log, store, timers, publicUrl, tally, tallySave, tallyDelivery };
    const parts = await composeCoordinator(context, teardown, {
      ...settings,
      bucket,
      token: own.token,
      links: { ...settings.links, publicUrl },
      joinDetails: { addresses: own.nodeAddresses, caFingerprint },
      dial: grpcDial(keepaliveMs(timers), credentials),
      broker: nats && { connect: () => connectJetStream(nats, retention.eventsMs), stream: new JetStreamEvents(link) },
      startDeliveries:
        nats && (({ tenants, webhooks }) => new Deliveries(context, link, tenants, webhooks, retention.eventsMs)),
      measureCall: (method) => metrics.call(method),
    });
    const { core, links, serving, gate, audit } = parts;
    const { tokens } = core;
    lease.startWatchdog?.();

    const [callers, nodes] = [createGrpcServer(keepaliveMs(timers)), createGrpcServer(keepaliveMs(timers))];
    teardown.add(() => [callers, nodes].forEach((server) => server.forceShutdown()));
    const webConsole = new WebConsole(tokens, gate, serving, publicUrl);
    const local = new LocalApi(serving);
    const names: string[] = [];
    parts.offerToCallers((service, handlers, options, role) => {
      serve(callers, service, handlers, options);
      webConsole.offer(service, audit.console(service, handlers), role);
      if (role === TokenRole.CALLER) local.offer(service, handlers);
      names.push(service.fullName);
    });
    const ownCalls = gate.confine(ConsoleServiceDefinition, consoleService(core, new Archive(link)));
    webConsole.offer(ConsoleServiceDefinition, audit.console(ConsoleServiceDefinition, ownCalls), TokenRole.CALLER);
    serveHealth(callers, names);
    serveReflection(callers, tokens.guard(TokenRole.CALLER));

    const linkServer = new LinkServer(localAdmitter(core, links));
    const routes = new Routes(core, links.settings, metrics, webConsole, linkServer);
    const http = new E2bServer(core, gate, local, links, linkServer, routes);

    const attending = { guard: tokens.guard(TokenRole.GATEWAY), onFault: serving.onFault };
    serve(
      nodes,
      GatewayServiceDefinition,
      gatewayService(core, links, authority, settings.postgres?.takeoverMs),
      attending,
    );
    const joining = { guard: tokens.guard(TokenRole.JOIN), onFault: serving.onFault };
    serve(nodes, JoinServiceDefinition, joinService(core, authority), joining);
    parts.offerToNodes(offerOn(nodes), certificateGuard);
    const [known, relayed] = [grpcHandler(nodes), relayedTo(http, core.gateways)];
    const foreign = refusing(
      new CasuloError('UNAUTHENTICATED', "The certificate is not from this installation's authority."),
    );
    // Gateways call with a token, and so does a node that is joining, so the guards decide what a peer without one may call.
    const tls = { ...credentials, requestCert: true, rejectUnauthorized: false };
    const forNodes = secured(tls, 'It is for node agents. Callers use the address of --listen.', (socket) => {
      if (commonNameOf(socket) === GATEWAY_NAME) relayed(socket);
      else (socket.authorized || !socket.getPeerX509Certificate() ? known : foreign)(socket);
    });

    return {
      core,
      caFingerprint,
      forCallers: grpcHandler(callers),
      forNodes,
      http,
      flushEvents: parts.flushEvents,
      finishCalls: parts.finishCalls,
      stop: () => teardown.run(),
    };
  });
}
