import { createServer as createHttp2Server } from 'node:http2';
import { createServer, type Socket } from 'node:net';
import { createServer as createTlsServer, type TLSSocket, type TlsOptions } from 'node:tls';
import * as grpc from '@grpc/grpc-js';
import { CasuloError } from '../errors.js';
import { type Endpoint, listenNet } from './listen.js';
import { toStatus } from './status.js';
import { withWideUploads } from './windows.js';

const TLS_HANDSHAKE_RECORD = 0x16;
const GREETING_TIMEOUT_MS = 10_000;

/** Takes a connection. */
export type ConnectionHandler<S = Socket> = (socket: S) => void;

/** A listening port that outlasts the servers behind it, so that a standby keeps its address. */
export class Port {
  endpoint!: Endpoint;
  private handler: ConnectionHandler = hangUp;
  private readonly sockets = new Set<Socket>();
  private readonly server = createServer({ noDelay: true }, (socket) => {
    this.sockets.add(socket);
    socket.on('error', () => undefined).once('close', () => this.sockets.delete(socket));
    this.handler(socket);
  });

  static async open(flag: string, endpoint: Endpoint): Promise<Port> {
    const port = new Port();
    port.endpoint = await listenNet(port.server, flag, endpoint);
    return port;
  }

  /** Cuts the connections so far. */
  setHandler(handler: ConnectionHandler): void {
    this.handler = handler;
    for (const socket of this.sockets) socket.destroy();
  }

  close(): void {
    this.setHandler(hangUp);
    this.server.close();
  }
}

export function hangUp(socket: Socket): void {
  socket.destroy();
}

export function grpcHandler(server: grpc.Server): ConnectionHandler {
  const injector = withWideUploads(() => server.createConnectionInjector(grpc.ServerCredentials.createInsecure()));
  return (socket) => injector.injectConnection(socket);
}

/** Answers every call with this error. */
export function refusing(error: CasuloError): ConnectionHandler {
  const { code, details, metadata } = toStatus(error);
  const status = { 'grpc-status': code, 'grpc-message': encodeURI(details), ...metadata.toHttp2Headers() };
  const server = createHttp2Server().setTimeout(GREETING_TIMEOUT_MS);
  server.on('stream', (stream) => {
    stream.on('error', () => undefined).resume();
    if (!stream.closed)
      stream.respond({ ':status': 200, 'content-type': 'application/grpc', ...status }, { endStream: true });
  });
  return (socket) => void server.emit('connection', socket);
}

/** TLS in front of a handler. A plaintext peer would see only a reset, so it is told why instead. */
export function secured(options: TlsOptions, advice: string, handler: ConnectionHandler<TLSSocket>): ConnectionHandler {
  const server = createTlsServer(
    { ...options, ALPNProtocols: ['h2'], handshakeTimeout: GREETING_TIMEOUT_MS },
    (socket) => handler(socket.on('error', () => undefined)),
  );
  server.on('tlsClientError', (_, socket) => socket.destroy());
  const plaintext = refusing(new CasuloError('TLS_REQUIRED', `This port takes only TLS. ${advice}`));
  return (socket) => {
    socket.setTimeout(GREETING_TIMEOUT_MS, () => socket.destroy());
    socket.once('readable', () => {
      socket.setTimeout(0);
      const first = socket.read() as Buffer | null;
      if (!first) return hangUp(socket);
      socket.unshift(first);
      if (first[0] === TLS_HANDSHAKE_RECORD) server.emit('connection', socket);
      else plaintext(socket);
    });
  };
}
