import { createServer as createHttp2Server } from 'node:http2';
import { createServer, type Socket } from 'node:net';
import { createServer as createTlsServer, TLSSocket, type TlsOptions } from 'node:tls';
import * as grpc from '@grpc/grpc-js';
import { CasuloError } from '../errors.js';
import { type Endpoint, listenNet } from './listen.js';
import { toStatus } from './status.js';
import { withWideUploads } from './windows.js';
import { refuseWire, serveWire, wireServerOf } from './wire-server.js';
import { GREETING, WIRE_PROTOCOL } from './wire.js';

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

/** Serves gRPC, or a wire to a caller that asks for one. */
export function grpcHandler(server: grpc.Server): ConnectionHandler {
  const injector = withWideUploads(() => server.createConnectionInjector(grpc.ServerCredentials.createInsecure()));
  const serve = (socket: Socket, asWire: boolean): void =>
    asWire ? void serveWire(socket, wireServerOf(server)) : injector.injectConnection(socket);
  return (socket) => {
    if (socket instanceof TLSSocket) return serve(socket, socket.alpnProtocol === WIRE_PROTOCOL);
    peek(socket, (first) => {
      const asWire = first.toString('latin1') === GREETING;
      if (asWire) socket.write(socket.read() as Buffer);
      serve(socket, asWire);
    });
  };
}

/** Shows the first bytes that come, and leaves them to be read. */
function peek(socket: Socket, then: (first: Buffer) => void): void {
  const giveUp = (): void => void socket.destroy();
  // A guest may be frozen between accepting a connection and reading it.
  if (socket.remoteAddress) socket.setTimeout(GREETING_TIMEOUT_MS, giveUp);
  socket
    .on('error', () => undefined)
    .once('readable', () => {
      socket.setTimeout(0).off('timeout', giveUp);
      const first = socket.read() as Buffer | null;
      if (!first) return hangUp(socket);
      socket.unshift(first);
      then(first);
    });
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
  return (socket) =>
    socket instanceof TLSSocket && socket.alpnProtocol === WIRE_PROTOCOL
      ? refuseWire(socket, error, GREETING_TIMEOUT_MS)
      : void server.emit('connection', socket);
}

/** TLS in front of a handler. A plaintext peer would see only a reset, so it is told why instead. */
export function secured(options: TlsOptions, advice: string, handler: ConnectionHandler<TLSSocket>): ConnectionHandler {
  const server = createTlsServer(
    { ...options, ALPNProtocols: [WIRE_PROTOCOL, 'h2'], handshakeTimeout: GREETING_TIMEOUT_MS },
    (socket) => handler(socket.on('error', () => undefined)),
  );
  server.on('tlsClientError', (_, socket) => socket.destroy());
  const plaintext = refusing(new CasuloError('TLS_REQUIRED', `This port takes only TLS. ${advice}`));
  return (socket) =>
    peek(socket, ([first]) =>
      first === TLS_HANDSHAKE_RECORD ? void server.emit('connection', socket) : plaintext(socket),
    );
}

/** Of the peer's certificate, if the authority has signed it. */
export function commonNameOf(socket: TLSSocket): string | undefined {
  return socket.authorized ? String(socket.getPeerCertificate().subject.CN) : undefined;
}
