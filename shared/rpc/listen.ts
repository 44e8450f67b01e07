import { BlockList, createServer, isIP, type Server as NetServer } from 'node:net';
import * as grpc from '@grpc/grpc-js';
import { errnoOf, messageOf, SetupError } from '../errors.js';
import { LIMITS } from '../limits.js';
import { withOneMessageAhead } from './streams.js';
import { wireServerOf } from './wire-server.js';

export interface Endpoint {
  host: string;
  port: number;
}

export interface ListenerSecurity {
  tls?: { cert: Buffer; key: Buffer };
  /** Plaintext is allowed off loopback. */
  insecure: boolean;
}

const loopback = new BlockList();
loopback.addSubnet('127.0.0.0', 8);
loopback.addAddress('::1', 'ipv6');

export function isLoopback(host: string): boolean {
  return host === 'localhost' || loopback.check(host, isIP(host) === 6 ? 'ipv6' : 'ipv4');
}

export function formatEndpoint({ host, port }: Endpoint): string {
  return `${isIP(host) === 6 ? `[${host}]` : host}:${port}`;
}

export function parseEndpoint(text: string): Endpoint | undefined {
  const match = /^(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})$/i.exec(text);
  if (!match || Number(match[3]) > 65535) return undefined;
  return { host: match[1] ?? match[2] ?? '', port: Number(match[3]) };
}

export function isWildcard(host: string): boolean {
  return host === '0.0.0.0' || host === '::';
}

/** Where this machine reaches a listener, which may have bound every address. */
export function reachedLocally({ host, port }: Endpoint): Endpoint {
  return { host: isWildcard(host) ? '127.0.0.1' : host, port };
}

export function requireSecurity(flag: string, endpoint: Endpoint, security: ListenerSecurity): void {
  if (isLoopback(endpoint.host) || security.tls || security.insecure) return;
  throw new SetupError(
    `${flag} ${formatEndpoint(endpoint)} is not loopback, so tokens would cross the network in the clear. ` +
      'Give --tls-cert and --tls-key, or --insecure.',
  );
}

/** grpc-js makes a call's stream when its metadata arrives. */
const readingOneAhead: grpc.ServerInterceptor = (_, call) =>
  new grpc.ServerInterceptingCall(call, {
    start: (listen) => listen({ onReceiveMetadata: (metadata, next) => withOneMessageAhead(() => next(metadata)) }),
  });

export function createGrpcServer(keepaliveMs?: number): grpc.Server {
  const server = new grpc.Server({
    interceptors: [readingOneAhead],
    'grpc.enable_channelz': 0,
    'grpc.max_receive_message_length': LIMITS.messageBytes,
    ...(keepaliveMs && { 'grpc.keepalive_time_ms': keepaliveMs, 'grpc.keepalive_timeout_ms': keepaliveMs }),
  });
  wireServerOf(server).keepaliveMs = keepaliveMs;
  return server;
}

/** Binds a plain server, and returns the port that it got. */
export function listenNet(server: NetServer, flag: string, endpoint: Endpoint): Promise<Endpoint> {
  return new Promise((resolve, reject) => {
    server.once('error', (error) => {
      const cause = errnoOf(error) === 'EADDRINUSE' ? 'the port is in use' : messageOf(error);
      const advice = `Give ${flag} another address; port 0 picks a free one.`;
      reject(new SetupError(`Cannot listen on ${formatEndpoint(endpoint)}: ${cause}. ${advice}`));
    });
    server.listen(endpoint, () => resolve({ ...endpoint, port: (server.address() as { port: number }).port }));
  });
}

/** Throws unless the endpoint can be bound now. Returns it, with a free port in place of port 0. */
export async function probePort(flag: string, endpoint: Endpoint): Promise<Endpoint> {
  const probe = createServer((socket) => socket.destroy());
  const bound = await listenNet(probe, flag, endpoint);
  await new Promise((resolve) => probe.close(resolve));
  return bound;
}
