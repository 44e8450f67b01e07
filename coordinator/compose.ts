// Wires an active coordinator's logic and services together, for production and for the simulation.
import { hostname } from 'node:os';
import * as api from '../shared/api.js';
import { CasuloError, type Reason } from '../shared/errors.js';
import { UplinkServiceDefinition } from '../shared/node-protocol.js';
import type { Method, Service } from '../shared/rpc/definition.js';
import { InFlight } from '../shared/rpc/in-flight.js';
import type { Guard, Handlers, Offer, ServeOptions } from '../shared/rpc/serve.js';
import type { Teardown } from '../shared/teardown.js';
import { newSecret } from '../shared/tokens.js';
import { agentService } from './api/agent-service.js';
import { checkpointService } from './api/checkpoint-service.js';
import { computerService } from './api/computer-service.js';
import { environmentService } from './api/environment-service.js';
import { fileService } from './api/file-service.js';
import { fleetService, type JoinDetails } from './api/fleet-service.js';
import { networkService } from './api/network-service.js';
import { processService } from './api/process-service.js';
import { RateLimits } from './api/rate-limits.js';
import { screenService } from './api/screen-service.js';
import { storeService } from './api/store-service.js';
import { limitCheckpoints, limitFiles, limitOutput } from './api/stream-limits.js';
import { tokenService } from './api/token-service.js';
import { turnService } from './api/turn-service.js';
import { uplinkService } from './api/uplink-service.js';
import type { Bucket } from './bucket/bucket.js';
import type { Context } from './context.js';
import { type Core, startCore } from './core.js';
import { type Publisher, Relay } from './events/relay.js';
import { Links } from './links/links.js';
import type { Dial } from './nodes/node.js';
import { keepPruning } from './retention.js';
import type { CoordinatorSettings } from './settings.js';

interface Options extends Pick<CoordinatorSettings, 'dataDir' | 'retention' | 'rateLimits'> {
  /** The one in its data folder. */
  token: string;
  links: Required<CoordinatorSettings['links']>;
  joinDetails: JoinDetails;
  dial: Dial;
  /** Unset: there is no object store. */
  bucket?: Bucket;
  /** Unset: events wait in the database. */
  connectBroker?: () => Promise<Publisher>;
  measureCall(method: Method): (reason?: Reason) => void;
}

type OfferWithRole = <S extends Service>(s: S, handlers: Handlers<S>, o: ServeOptions, role: api.TokenRole) => void;

export interface Parts {
  core: Core;
  links: Links;
  /** What every call of a caller goes through, after its token has been checked. */
  serving: ServeOptions;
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
  const relay = options.connectBroker && new Relay(store, options.connectBroker, clock, log);
  teardown.add(() => relay?.stop());
  const core = await startCore(context, options.dial, options.bucket);
  // Together, since each may wait for what the other ends.
  teardown.add(() => Promise.all([core.safekeeping?.stop(), core.upkeep.stop()]));
  teardown.add(() => core.environments.stop());
  await core.environments.start();
  await core.tokens.adopt(options.token, hostname(), options.dataDir);
  const over = new AbortController();
  const pruning = keepPruning(context, core.tokens, options.retention, over.signal);
  teardown.add(() => (over.abort(), pruning));
  const links = new Links({ ...options.links, key }, clock, core.registry);

  const inFlight = new InFlight();
  const rateLimits = new RateLimits(options.rateLimits);
  const onFault = (err: unknown, method: string): void => log.error({ err, method }, 'a call failed');
  const onCall: ServeOptions['onCall'] = (method, caller) => {
    const ends = [options.measureCall(method)];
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

  return {
    core,
    links,
    serving: { onCall, onFault },
    offerToCallers(offerWithRole) {
      const offer = <S extends Service>(service: S, handlers: Handlers<S>, role = api.TokenRole.CALLER): void =>
        offerWithRole(service, handlers, { guard: core.tokens.guard(role), onCall, onFault }, role);
      offer(api.AgentServiceDefinition, agentService(core));
      offer(api.TurnServiceDefinition, turnService(core));
      offer(api.ComputerServiceDefinition, computerService(core));
      offer(api.ProcessServiceDefinition, limitOutput(processService(core)));
      offer(api.FileServiceDefinition, limitFiles(clock, fileService(core)));
      offer(api.ScreenServiceDefinition, screenService(core, links));
      offer(api.CheckpointServiceDefinition, limitCheckpoints(clock, checkpointService(core)));
      offer(api.EnvironmentServiceDefinition, environmentService(core));
      offer(api.NetworkServiceDefinition, networkService(core));
      offer(api.FleetServiceDefinition, fleetService(core, options.joinDetails), api.TokenRole.ADMIN);
      offer(api.StoreServiceDefinition, storeService(core), api.TokenRole.ADMIN);
      offer(api.TokenServiceDefinition, tokenService(core.tokens), api.TokenRole.ADMIN);
    },
    offerToNodes: (offer, guard) => offer(UplinkServiceDefinition, uplinkService(core), { guard, onFault }),
    flushEvents: async () => relay?.flush(),
    finishCalls: () =>
      inFlight.finish(clock, new CasuloError('UNAVAILABLE', 'The coordinator is stopping. Try again.')),
  };
}
