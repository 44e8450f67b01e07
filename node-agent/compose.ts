// Wires the node agent's logic together, for production and for the simulation.
import { FileServiceDefinition, ProcessServiceDefinition } from '../shared/api.js';
import { CasuloError } from '../shared/errors.js';
import {
  HistoryServiceDefinition,
  InsideServiceDefinition,
  KernelServiceDefinition,
  MoveServiceDefinition,
  NodeServiceDefinition,
  SaveServiceDefinition,
} from '../shared/node-protocol.js';
import { InFlight } from '../shared/rpc/in-flight.js';
import { bearerOf, type Offer, type ServeOptions } from '../shared/rpc/serve.js';
import type { Teardown } from '../shared/teardown.js';
import { type OfferToGateways, offerToGateways } from './api/gateway-services.js';
import { Passes } from './api/passes.js';
import { createServices } from './api/services.js';
import { Computers } from './computers/computers.js';
import { Fence } from './computers/fence.js';
import { recoverDisks } from './computers/recovery.js';
import { Upkeep } from './computers/upkeep.js';
import type { Host } from './host.js';
import { Uplink, type UplinkOptions } from './uplink.js';

export interface NodeOptions extends UplinkOptions {
  memoryBytes: number;
  /** Aborted as the node agent stops, before it waits for the work under way. */
  stopping: AbortController;
  listen(): { offer: Offer; forGateways?: OfferToGateways; close: () => void };
}

/** Resolves once the computers from before a restart have been adopted. */
export async function composeNode(
  host: Host,
  teardown: Teardown,
  options: NodeOptions,
): Promise<{ computers: Computers; uplink: Uplink }> {
  await recoverDisks(host);
  const computers = new Computers(host, options.memoryBytes);
  const fence = new Fence(host, computers);
  const upkeep = new Upkeep(host, computers, fence, options.stopping);
  teardown.add(() => upkeep.stop());
  await upkeep.start();
  const uplink = new Uplink(host, computers, fence, options);
  teardown.add(() => uplink.stop());

  const { offer, forGateways, close } = options.listen();
  teardown.add(close);
  const inFlight = new InFlight();
  const stopping = new CasuloError('NODE_UNAVAILABLE', 'The node agent is stopping. Try again.');
  teardown.add(() => inFlight.finish(host.clock, stopping));
  const serving: ServeOptions = {
    guard({ metadata }, method) {
      // A coordinator that was frozen while another took over does not know that yet.
      if (method === 'Ping' || bearerOf(metadata.get('authorization')[0]) === uplink.term) return { caller: '' };
      throw new CasuloError('NODE_UNAVAILABLE', 'The node now follows another coordinator. Try again.');
    },
    onCall: (method) => inFlight.begin(method),
    onFault: (err, method) => host.log.error({ err, method }, 'a call failed'),
  };
  const passes = new Passes(host.clock);
  const services = createServices(host, computers, passes);
  offer(NodeServiceDefinition, services.node, serving);
  offer(MoveServiceDefinition, services.moves, serving);
  offer(HistoryServiceDefinition, services.history, serving);
  offer(SaveServiceDefinition, services.saves, serving);
  offer(ProcessServiceDefinition, services.processes, serving);
  offer(KernelServiceDefinition, services.kernels, serving);
  offer(FileServiceDefinition, services.files, serving);
  offer(InsideServiceDefinition, services.inside, serving);
  const { onFault } = serving;
  if (forGateways)
    offerToGateways(forGateways, services, {
      guard: passes.guard,
      onCall: (method) => inFlight.begin(method),
      onFault,
    });
  return { computers, uplink };
}
