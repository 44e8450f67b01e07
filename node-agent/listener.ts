import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { COORDINATOR_NAME, type Credentials } from '../shared/certificates.js';
import { CasuloError, errnoOf, SetupError } from '../shared/errors.js';
import { type Port, type ConnectionHandler, grpcHandler, refusing, secured } from '../shared/rpc/port.js';
import { createGrpcServer, type Endpoint, isLoopback, parseEndpoint } from '../shared/rpc/listen.js';
import { type Offer, offerOn } from '../shared/rpc/serve.js';

const KEEPALIVE_MS = 4000;
/** Off loopback the port is fixed, so that a firewall can name it. */
const USUAL_PORT = 7414;

/** The address from which this host reaches its coordinators, and so most likely the one by which they reach it. */
export async function defaultListenEndpoint(addresses: string[]): Promise<Endpoint> {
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

/** A gRPC server that only a coordinator can reach. */
export function serverForCoordinator(port: Port, credentials: Credentials): { offer: Offer; close: () => void } {
  const server = createGrpcServer(KEEPALIVE_MS);
  const advice = "Only this node's coordinator may call it.";
  const serve: ConnectionHandler = grpcHandler(server);
  const refuse = refusing(
    new CasuloError('UNAUTHENTICATED', `The caller has no certificate of a coordinator. ${advice}`),
  );
  // Other nodes have certificates from the same authority.
  const tls = { ...credentials, requestCert: true, rejectUnauthorized: false };
  const handler = secured(tls, advice, (socket) =>
    (socket.authorized && socket.getPeerCertificate().subject.CN === COORDINATOR_NAME ? serve : refuse)(socket),
  );
  port.setHandler(handler);
  // The server alone would leave its connections open.
  return { offer: offerOn(server), close: () => (port.close(), server.forceShutdown()) };
}
