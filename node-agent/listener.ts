import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { COORDINATOR_NAME, type Credentials, GATEWAY_NAME } from '../shared/certificates.js';
import { CasuloError, errnoOf, SetupError } from '../shared/errors.js';
import { commonNameOf, type ConnectionHandler, type Port, grpcHandler, refusing, secured } from '../shared/rpc/port.js';
import { createGrpcServer, type Endpoint, isLoopback, parseEndpoint } from '../shared/rpc/listen.js';
import { type Offer, offerOn, serve } from '../shared/rpc/serve.js';
import type { OfferToGateways } from './api/gateway-services.js';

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

/** One gRPC server that only a coordinator can reach, and one that only gateways can. */
export function serveOn(
  port: Port,
  credentials: Credentials,
): { offer: Offer; forGateways: OfferToGateways; close: () => void } {
  const [own, gateways] = [createGrpcServer(KEEPALIVE_MS), createGrpcServer(KEEPALIVE_MS)];
  const advice = "Only this node's coordinator may call it.";
  // Other nodes have certificates from the same authority.
  const byName = new Map<unknown, ConnectionHandler>([
    [COORDINATOR_NAME, grpcHandler(own)],
    [GATEWAY_NAME, grpcHandler(gateways)],
  ]);
  const refuse = refusing(
    new CasuloError('UNAUTHENTICATED', `The caller has no certificate of a coordinator. ${advice}`),
  );
  const tls = { ...credentials, requestCert: true, rejectUnauthorized: false };
  port.setHandler(secured(tls, advice, (socket) => (byName.get(commonNameOf(socket)) ?? refuse)(socket)));
  return {
    offer: offerOn(own),
    forGateways: (service, handlers, options) => serve(gateways, service, handlers, options),
    // A server alone would leave its connections open.
    close: () => (port.close(), own.forceShutdown(), gateways.forceShutdown()),
  };
}
