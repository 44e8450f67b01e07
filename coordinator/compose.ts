// Wires an active coordinator's logic and services together, for production and for the simulation.
import { hostname } from 'node:os';
import * as api from '../shared/api.js';
import { CasuloError, type Reason } from '../shared/errors.js';
import { UplinkServiceDefinition } from '../shared/node-protocol.js';
import type { Method, Service } from '../shared/rpc/definition.js';
import { InFlight } from '../shared/rpc/in-flight.js';
import type { Guard, Offer, ServeOptions } from '../shared/rpc/serve.js';
import type { Teardown } from '../shared/teardown.js';
import { newSecret } from '../shared/tokens.js';
import { agentService } from './api/agent-service.js';
import { Audit } from './api/audit.js';
import { checkpointService } from './api/checkpoint-service.js';
import { codeService } from './api/code-service.js';
import { computerService } from './api/computer-service.js';
import { environmentService } from './api/environment-service.js';
import { erasureService } from './api/erasure-service.js';
import { eventService } from './api/event-service.js';
import { fileService } from './api/file-service.js';
import { fleetService, type JoinDetails } from './api/fleet-service.js';
import { type Caller, Gate, type Served } from './api/gate.js';
import { keyService } from './api/key-service.js';
import { linkService } from './api/link-service.js';
import { networkService } from './api/network-service.js';
import { processService } from './api/process-service.js';
import { RateLimits } from './api/rate-limits.js';
import { sandboxService } from './api/sandbox-service.js';
import { screenService } from './api/screen-service.js';
import { storeService } from './api/store-service.js';
import { limitCheckpoints, limitFiles, limitOutput } from './api/stream-limits.js';
import { tenantService } from './api/tenant-service.js';
import { tokenService } from './api/token-service.js';
import { turnService } from './api/turn-service.js';
import { uplinkService } from './api/uplink-service.js';
import { usageService } from './api/usage-service.js';
import { webhookService } from './api/webhook-service.js';
import type { Bucket } from './bucket/bucket.js';
import type { Context } from './context.js';
import { type Core, startCore } from './core.js';
import { type Publisher, Relay } from './events/relay.js';
import type { EventStream } from './events/stream.js';
import { Links } from './links/links.js';
import type { Dial } from './nodes/node.js';
import { keepPruning } from './retention.js';
import type { CoordinatorSettings } from './settings.js';
import type { Deliveries } from './webhooks/deliveries.js';

interface Options extends Pick<CoordinatorSettings, 'dataDir' | 'retention' | 'rateLimits'> {
  /** The one in its data folder. */
  token: string;
  links: Required<CoordinatorSettings['links']>;
  joinDetails: JoinDetails;
  dial: Dial;
  /** Unset: there is no object store. */
  bucket?: Bucket;
  /** Unset: events wait in the database. */
  broker?: { connect: () => Promise<Publisher>; stream: EventStream };
  /** Unset: nothing is sent to webhooks, and none can be made. */
  startDeliveries?: (core: Core) => Deliveries;
  measureCall(method: Method): (reason?: Reason) => void;
}

type OfferWithRole = <S extends Service>(
  s: S,
  handlers: Served<S>,
  o: ServeOptions<Caller>,
  role: api.TokenRole,
) => void;

export interface Parts {
  core: Core;
  links: Links;
  gate: Gate;
  audit: Audit;
  /** What every call of a caller goes through, after its token has been checked. */
  serving: ServeOptions<Caller>;
  offerToCallers(offer: OfferWithRole): void;
  offerToNodes(offer: Offer, guard: Guard): void;
  /** Resolves once the events so far are on NATS, or soon if that is away. */
  flushEvents: () => Promise<void>;
  /** Resolves once the calls under way are answered, or after a few seconds. */
  finishCalls: () => Promise<void>;
}

export async function composeCoordinator(context: Context, teardown: Teardown, options: Options): Promise<Parts> {
  const { clock, log, store } = context;
  const key = await store.secret('link-key', newSecret);
  const broker = options.broker && { ...options.broker, relay: new Relay(store, options.broker.connect, clock, log) };
  teardown.add(() => broker?.relay.stop());
  const core = await startCore(context, options.dial, options.bucket, broker);
  // Together, since each may wait for what the other ends.
  teardown.add(() =>
    Promise.all([core.safekeeping?.stop(), core.upkeep.stop(), core.erasures.stop(), core.sandboxes.tidied]),
  );
  teardown.add(() => core.environments.stop());
  await core.environments.start();
  await core.tokens.adopt(options.token, hostname(), options.dataDir);
  const over = new AbortController();
  const pruning = keepPruning(context, core.tokens, options.retention, over.signal);
  teardown.add(() => (over.abort(), pruning));
  const links = new Links({ ...options.links, key }, clock, core.registry);
  const deliveries = options.startDeliveries?.(core);
  teardown.add(() => deliveries?.stop());
  const [gate, audit] = [new Gate(core), new Audit(core)];

  const inFlight = new InFlight();
  const rateLimits = new RateLimits(options.rateLimits);
  const onFault = (err: unknown, method: string): void => log.error({ err, method }, 'a call failed');
  const onCall: ServeOptions<Caller>['onCall'] = (method, caller) => {
    const ends = [options.measureCall(method)];
    const end = (reason?: Reason): void => ends.forEach((each) => each(reason));
    try {
      ends.push(rateLimits.take(method, caller.token.id));
      ends.push(inFlight.begin(method));
    } catch (error) {
      end((error as CasuloError).reason);
      throw error;
    }
    return end;
  };

  return {
    core,
    links,
    gate,
    audit,
    serving: { onCall, onFault },
    offerToCallers(offerWithRole) {
      const offer = <S extends Service>(service: S, handlers: Served<S>, role = api.TokenRole.CALLER): void =>
        offerWithRole(service, gate.confine(service, handlers), { guard: gate.guard(role), onCall, onFault }, role);
      offer(api.AgentServiceDefinition, agentService(core));
      offer(api.TurnServiceDefinition, turnService(core));
      offer(api.ComputerServiceDefinition, computerService(core));
      offer(api.ProcessServiceDefinition, limitOutput(processService(core)));
      offer(api.FileServiceDefinition, limitFiles(clock, fileService(core)));
      offer(api.ScreenServiceDefinition, screenService(core, links, audit));
      offer(api.LinkServiceDefinition, linkService(core, links, audit));
      offer(api.CodeServiceDefinition, codeService(core));
      offer(api.SandboxServiceDefinition, sandboxService(core, links));
      offer(api.CheckpointServiceDefinition, limitCheckpoints(clock, checkpointService(core)));
      offer(api.EnvironmentServiceDefinition, environmentService(core));
      offer(api.NetworkServiceDefinition, networkService(core));
      offer(api.UsageServiceDefinition, usageService(core));
      offer(api.EventServiceDefinition, eventService(core, broker?.stream));
      offer(api.WebhookServiceDefinition, webhookService(core, deliveries));
      offer(api.ErasureServiceDefinition, erasureService(core));
      offer(api.TenantServiceDefinition, tenantService(core), api.TokenRole.ADMIN);
      offer(api.KeyServiceDefinition, keyService(context), api.TokenRole.ADMIN);
      offer(api.FleetServiceDefinition, fleetService(core, options.joinDetails), api.TokenRole.ADMIN);
      offer(api.StoreServiceDefinition, storeService(core), api.TokenRole.ADMIN);
      offer(api.TokenServiceDefinition, tokenService(core), api.TokenRole.ADMIN);
    },
    offerToNodes: (offer, guard) => offer(UplinkServiceDefinition, uplinkService(core), { guard, onFault }),
    flushEvents: async () => broker?.relay.flush(),
    finishCalls: () =>
      inFlight.finish(clock, new CasuloError('UNAVAILABLE', 'The coordinator is stopping. Try again.')),
  };
}
