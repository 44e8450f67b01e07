import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { FileServiceDefinition, ProcessServiceDefinition } from '../shared/api.js';
import { COORDINATOR_NAME, type Credentials } from '../shared/certificates.js';
import { systemClock as clock } from '../shared/clock.js';
import { CasuloError, errnoOf, SetupError } from '../shared/errors.js';
import type { Log } from '../shared/log.js';
import { InsideServiceDefinition, MoveServiceDefinition, NodeServiceDefinition } from '../shared/node-protocol.js';
import { type Port, type ConnectionHandler, grpcHandler, refusing, secured } from '../shared/rpc/port.js';
import { InFlight } from '../shared/rpc/in-flight.js';
import { createGrpcServer, type Endpoint, isLoopback, parseEndpoint } from '../shared/rpc/listen.js';
import { bearerOf, serve, type ServeOptions } from '../shared/rpc/serve.js';
import type { Services } from './api.js';

const KEEPALIVE_MS = 4000;
/** Off loopback the port is fixed, so that a firewall can name it. */
const USUAL_PORT = 7414;

/** The address from which this host reaches its coordinators, and so most likely the one by which they reach it. */
export async function facing(addresses: string[]): Promise<Endpoint> {
  const hosts = await Promise.allSettled(addresses.map(sourceFor));
  const found = hosts.flatMap((host) => (host.status === 'fulfilled' ? host.value : []));
  const host = found.find((each) => !isLoopback(each)) ?? found[0];
  if (host) return { host, port: isLoopback(host) ? 0 : USUAL_PORT };
  const why = errnoOf((hosts[0] as PromiseRejectedResult).reason);
  throw new SetupError(
    `This host has no route to ${addresses.join(' or ')} (${why}). Check --coordinator, or give --listen.`,
  );
}

/** Connecting a UDP socket picks the route, and sends nothing. */
async function sourceFor(address: string): Promise<string> {
  const { host, port } = parseEndpoint(address) as Endpoint;
  const target = await lookup(host);
  const socket = createSocket(target.family === 6 ? 'udp6' : 'udp4');
  try {
    socket.connect(port, target.address);
    await once(socket, 'connect');
    return socket.address().address;
  } finally {
    socket.close();
  }
}

/** Serves the active coordinator, and nobody else. Returns the function that stops it, once its calls are answered. */
export function serveCoordinator(
  port: Port,
  credentials: Credentials,
  services: Services,
  currentTerm: () => string | undefined,
  log: Log,
): () => Promise<void> {
  const server = createGrpcServer(KEEPALIVE_MS);
  const inFlight = new InFlight();
  const options: ServeOptions = {
    guard({ metadata }, method) {
      // A coordinator that was frozen while another took over does not know that yet.
      if (method === 'Ping' || bearerOf(metadata.get('authorization')[0]) === currentTerm()) return { caller: '' };
      throw new CasuloError('NODE_UNAVAILABLE', 'The node now follows another coordinator. Try again.');
    },
    onCall: (method) => inFlight.begin(method),
    onFault: (err, method) => log.error({ err, method }, 'a call failed'),
  };
  serve(server, NodeServiceDefinition, services.node, options);
  serve(server, MoveServiceDefinition, services.moves, options);
  serve(server, ProcessServiceDefinition, services.processes, options);
  serve(server, FileServiceDefinition, services.files, options);
  serve(server, InsideServiceDefinition, services.inside, options);

  const advice = "Only this node's coordinator may call it.";
  const welcome: ConnectionHandler = grpcHandler(server);
  const stranger = refusing(
    new CasuloError('UNAUTHENTICATED', `The caller has no certificate of a coordinator. ${advice}`),
  );
  // Other nodes have certificates from the same authority.
  const tls = { ...credentials, requestCert: true, rejectUnauthorized: false };
  port.setHandler(
    secured(tls, advice, (socket) =>
      (socket.authorized && socket.getPeerCertificate().subject.CN === COORDINATOR_NAME ? welcome : stranger)(socket),
    ),
  );
  return async () => {
    await inFlight.finish(clock, new CasuloError('NODE_UNAVAILABLE', 'The node agent is stopping. Try again.'));
    port.close();
    server.forceShutdown();
  };
}
