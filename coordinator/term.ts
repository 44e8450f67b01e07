// All that runs while this coordinator is the active one. It starts from the database each time, as after a restart.
import { hostname } from 'node:os';
import * as api from '../shared/api.js';
import { fingerprintOf } from '../shared/certificates.js';
import { systemClock as clock } from '../shared/clock.js';
import { ConsoleServiceDefinition } from '../shared/console-protocol.js';
import { CasuloError, type Reason } from '../shared/errors.js';
import type { Log } from '../shared/log.js';
import { JoinServiceDefinition, UplinkServiceDefinition } from '../shared/node-protocol.js';
import type { Service } from '../shared/rpc/definition.js';
import { type ConnectionHandler, grpcHandler, refusing, secured } from '../shared/rpc/port.js';
import { InFlight } from '../shared/rpc/in-flight.js';
import { createGrpcServer } from '../shared/rpc/listen.js';
import { type Handlers, serve, type ServeOptions } from '../shared/rpc/serve.js';
import { Teardown } from '../shared/teardown.js';
import { newSecret } from '../shared/tokens.js';
import { agentService } from './api/agent-service.js';
import { computerService } from './api/computer-service.js';
import { consoleService } from './api/console-service.js';
import { serveHealth, serveReflection } from './api/discovery.js';
import { fileService } from './api/file-service.js';
import { fleetService } from './api/fleet-service.js';
import { processService } from './api/process-service.js';
import { RateLimits } from './api/rate-limits.js';
import { screenService } from './api/screen-service.js';
import { limitFiles, limitOutput } from './api/stream-limits.js';
import { tokenService } from './api/token-service.js';
import { turnService } from './api/turn-service.js';
import { type Core, startCore } from './core.js';
import { Authority } from './credentials/authority.js';
import { certificateGuard, joinService } from './credentials/node-keys.js';
import { Archive } from './events/archive.js';
import { connectJetStream } from './events/jetstream.js';
import { Relay } from './events/relay.js';
import { Links } from './links/links.js';
import type { Metrics } from './metrics.js';
import { grpcDial } from './nodes/dial.js';
import { uplinkService } from './nodes/uplink.js';
import type { CoordinatorSettings } from './settings.js';
import type { Lease } from './store/lease.js';
import { keepPruning } from './store/retention.js';
import { Store } from './store/store.js';
import { keepaliveMs } from './timers.js';
import { WebConsole } from './web/console.js';
import { Gateway } from './web/gateway.js';

const PUBLIC_SERVICES = ['Agent', 'Turn', 'Computer', 'Process', 'File', 'Screen', 'Fleet', 'Token'];

/** What the process has, whether or not it is active. */
export interface CoordinatorProcess {
  settings: CoordinatorSettings;
  log: Log;
  metrics: Metrics;
  /** From its data folder. */
  token: string;
  httpUrl: string;
  nodeAddresses: string[];
}

export interface Term {
  core: Core;
  caFingerprint: string;
  forCallers: ConnectionHandler;
  forNodes: ConnectionHandler;
  gateway: Gateway;
  /** Resolves once the events so far are on NATS, or soon if that is away. */
  flushEvents(): Promise<void>;
  /** Resolves once the calls under way are answered, or after a few seconds. */
  finishCalls(): Promise<void>;
  /** Gives up the lease. */
  stop(): Promise<void>;
}

export function startTerm({ settings, log, metrics, ...own }: CoordinatorProcess, lease: Lease): Promise<Term> {
  return Teardown.guard(async (teardown) => {
    const { timers, nats, retention } = settings;
    teardown.add(() => lease.db.destroy());
    const store = await Store.open(lease.db, lease.reader);
    teardown.add(() => store.settled());
    const authority = await Authority.open(store);
    const credentials = await authority.coordinatorCredentials();
    const { publicUrl = new URL(own.httpUrl), ...linkSettings } = settings.links;
    const key = await store.secret('link-key', newSecret);
    const relay = nats && new Relay(store, () => connectJetStream(nats, retention.eventsMs), clock, log);
    teardown.add(() => relay?.stop());
    const archive = new Archive(nats);
    teardown.add(() => archive.close());

    const context = { clock, log, store, timers, tally: metrics.tally };
    const core = await startCore(context, grpcDial(keepaliveMs(timers), credentials));
    teardown.add(() => core.upkeep.stop());
    lease.tighten?.();
    const { tokens } = core;
    await tokens.adopt(own.token, hostname(), settings.dataDir);
    const over = new AbortController();
    const pruning = keepPruning(context, tokens, retention, over.signal);
    teardown.add(() => (over.abort(), pruning));
    const links = new Links({ ...linkSettings, publicUrl, key }, clock, core.registry);
    const caFingerprint = fingerprintOf(authority.certificate);

    const [callers, nodes] = [createGrpcServer(keepaliveMs(timers)), createGrpcServer(keepaliveMs(timers))];
    teardown.add(() => [callers, nodes].forEach((server) => server.forceShutdown()));
    const inFlight = new InFlight();
    const onFault = (err: unknown, method: string): void => log.error({ err, method }, 'a call failed');
    const rateLimits = new RateLimits(settings.rateLimits);
    const onCall: ServeOptions['onCall'] = (method, caller) => {
      const ends: ((reason?: Reason) => void)[] = [metrics.call(method)];
      const end = (reason?: Reason): void => ends.forEach((each) => each(reason));
      try {
        ends.push(rateLimits.take(method, caller));
        ends.push(inFlight.begin(method));
      } catch (error) {
        end((error as CasuloError).reason);
        throw error;
      }
      return end;
    };
    const { CALLER, ADMIN } = api.TokenRole;
    const webConsole = new WebConsole(tokens, { onCall, onFault }, publicUrl);
    const offer = <S extends Service>(service: S, handlers: Handlers<S>, role: api.TokenRole): void => {
      serve(callers, service, handlers, { guard: tokens.guard(role), onCall, onFault });
      webConsole.offer(service, handlers, role);
    };
    offer(api.AgentServiceDefinition, agentService(core), CALLER);
    offer(api.TurnServiceDefinition, turnService(core), CALLER);
    offer(api.ComputerServiceDefinition, computerService(core), CALLER);
    offer(api.ProcessServiceDefinition, limitOutput(processService(core)), CALLER);
    offer(api.FileServiceDefinition, limitFiles(clock, fileService(core)), CALLER);
    offer(api.ScreenServiceDefinition, screenService(core, links), CALLER);
    offer(api.FleetServiceDefinition, fleetService(core, { addresses: own.nodeAddresses, caFingerprint }), ADMIN);
    offer(api.TokenServiceDefinition, tokenService(tokens), ADMIN);
    webConsole.offer(ConsoleServiceDefinition, consoleService(core, archive), CALLER);
    serveHealth(
      callers,
      PUBLIC_SERVICES.map((name) => `casulo.v1.${name}Service`),
    );
    serveReflection(callers, tokens.guard(CALLER));

    serve(nodes, JoinServiceDefinition, joinService(core, authority), {
      guard: tokens.guard(api.TokenRole.JOIN),
      onFault,
    });
    const uplink = uplinkService(context, core.nodes, core.registry, core.reports);
    serve(nodes, UplinkServiceDefinition, uplink, { guard: certificateGuard, onFault });
    const known = grpcHandler(nodes);
    const foreign = refusing(
      new CasuloError('UNAUTHENTICATED', "The certificate is not from this installation's authority."),
    );
    // A node that is joining has no certificate yet, so the guards decide what a peer without one may call.
    const tls = { ...credentials, requestCert: true, rejectUnauthorized: false };
    const forNodes = secured(tls, 'It is for node agents. Callers use the address of --listen.', (socket) =>
      (socket.authorized || !socket.getPeerX509Certificate() ? known : foreign)(socket),
    );

    return {
      core,
      caFingerprint,
      forCallers: grpcHandler(callers),
      forNodes,
      gateway: new Gateway(core, links, metrics, webConsole),
      flushEvents: async () => relay?.flush(),
      finishCalls: () =>
        inFlight.finish(clock, new CasuloError('UNAVAILABLE', 'The coordinator is stopping. Try again.')),
      stop: () => teardown.run(),
    };
  });
}
