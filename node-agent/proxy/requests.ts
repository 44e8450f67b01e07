// Carries HTTP one request at a time: plain HTTP, where each request names its own host, and HTTPS to a credential's host.
import { once } from 'node:events';
import { Agent, type ClientRequest, createServer, IncomingMessage, request as send, ServerResponse } from 'node:http';
import { connect as connectTcp, type Socket, type TcpNetConnectOpts } from 'node:net';
import { type Duplex, pipeline, Writable } from 'node:stream';
import { connect as connectTls, TLSSocket } from 'node:tls';
import { RefusalReason } from '../../shared/api.js';
import { plainName } from '../../shared/hosts.js';
import { LIMITS } from '../../shared/limits.js';
import type { HeldCredential } from '../../shared/node-protocol.js';
import { onAbort } from '../../shared/signals.js';
import type { Policy, Target } from '../network/policy.js';
import {
  type Header,
  headersOf,
  HOP_HEADERS,
  masking,
  sendAnswer,
  sendHead,
  sendRefusal,
  sendText,
} from './answers.js';
import { Reader } from './buffers.js';
import { Mask, substitute } from './credentials.js';
import { type Client, type Gate, Refused } from './gate.js';
import type { Settings } from './settings.js';

const HEADER_BYTES = 64 * 1024;
/** Between two requests, and before the first. */
const IDLE_MS = 60_000;
/** A program may send requests without waiting for answers, as apt does. */
const OPEN_REQUESTS = 2 * LIMITS.proxy.connections;
const UPGRADE: Header[] = [
  ['Connection', 'Upgrade'],
  ['Upgrade', 'websocket'],
];

interface Connection {
  client: Client;
  port: number;
  /** Its TLS name, if it has been opened. */
  opened?: string;
  /** Has its own connections to servers, which end with it. */
  agent: Agent;
  /** How many are open. */
  requests: number;
}

/** Only a WebSocket may take over its connection. After any other upgrade, such as to HTTP/2, it could name another host. */
class Request extends IncomingMessage {
  declare private upgrading?: boolean;

  get upgrade(): boolean {
    return !!this.upgrading && (this.method === 'CONNECT' || this.headers.upgrade?.toLowerCase() === 'websocket');
  }

  set upgrade(wanted: boolean) {
    this.upgrading = wanted;
  }
}

export class Requests {
  private readonly connections = new WeakMap<Duplex, Connection>();
  private readonly readers = new WeakMap<Socket, Reader>();
  private open = 0;
  private readonly server = createServer(
    { IncomingMessage: Request, maxHeaderSize: HEADER_BYTES, requestTimeout: 0, keepAliveTimeout: IDLE_MS },
    (request, response) => void this.carry(request, response),
  ).on('upgrade', (request: Request, socket: Socket, head: Buffer) => {
    // It cannot take the connection over while an earlier request still waits for its answer.
    if (this.connections.get(socket)?.requests) return void socket.destroy();
    const response = new ServerResponse(request);
    socket.on('error', () => undefined).unshift(head);
    response.shouldKeepAlive = false;
    response.on('finish', () => socket.destroySoon()).assignSocket(socket);
    void this.carry(request, response);
  });

  constructor(
    private readonly settings: Settings,
    private readonly gate: Gate,
  ) {}

  serve(socket: Socket, client: Client, port: number, opened?: string): void {
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    // One idle connection in all, however many hosts its requests name.
    const keep = agent.keepSocketAlive.bind(agent);
    agent.keepSocketAlive = (server) => Object.keys(agent.freeSockets).length === 0 && keep(server);
    // Node takes a connection that is made later through the callback.
    agent.createConnection = ({ host }, done) => {
      this.dial({ name: host ?? '', port, named: true }, client, !!opened).then(
        (server) => done?.(null, server),
        (error: Error) => done?.(error, socket),
      );
      return undefined;
    };
    this.connections.set(socket, { client, port, opened, agent, requests: 0 });
    socket.on('close', () => agent.destroy());
    this.server.emit('connection', socket);
    socket.setTimeout(IDLE_MS).resume();
  }

  private async dial(target: Target, client: Client, secure: boolean): Promise<Socket> {
    const connect = (to: TcpNetConnectOpts): Socket => {
      const reader = new Reader((data) => socket.push(Buffer.from(data)));
      const options = { ...to, onread: reader.onread, servername: target.name, ALPNProtocols: ['http/1.1'] };
      const socket: Socket = secure ? connectTls(options) : connectTcp(options);
      this.readers.set(socket, reader);
      return socket.on('close', () => reader.close());
    };
    const server = await this.gate.dial(target, client, connect);
    if (!(server instanceof TLSSocket)) return server;
    await once(server, 'secureConnect', { signal: client.gone }).catch((error: unknown) => {
      server.destroy();
      if (server.authorizationError) return this.gate.refuse(target, RefusalReason.BAD_CERTIFICATE, client);
      throw error;
    });
    return server;
  }

  private async carry(request: Request, response: ServerResponse): Promise<void> {
    const connection = this.connections.get(request.socket);
    if (!connection || this.open >= OPEN_REQUESTS) return void request.socket.destroy();
    const { client, port, opened } = connection;
    const over = new AbortController();
    this.open++;
    connection.requests++;
    over.signal.addEventListener('abort', () => (this.open--, connection.requests--));
    onAbort(client.gone, () => over.abort(), over.signal);
    if (client.gone.aborted) return over.abort();
    if (!request.upgrade) response.on('close', () => over.abort());
    request.socket.setTimeout(0);
    const fail = (error: unknown): void => {
      if (response.writableEnded) return;
      // As if the program had met the fault itself.
      if (!(error instanceof Refused) || response.headersSent) client.cut();
      else sendRefusal(response, error.refusal);
    };
    try {
      // A whole URL in place of a path would name a host of its own.
      if (!/^(\/|\*$)/.test(request.url ?? '')) return sendText(response, 400, 'Casulo needs no proxy settings.');
      const target = { name: plainName((request.headers.host ?? '').replace(/:\d*$/, '')), port, named: true };
      if (opened && target.name !== opened) await this.gate.refuse(target, RefusalReason.OTHER_HOST, client);
      await this.gate.admit(target, client);
      this.pass(request, response, connection, target, over.signal, fail);
    } catch (error) {
      fail(error);
    }
  }

  private pass(
    request: Request,
    response: ServerResponse,
    { client, port, opened, agent }: Connection,
    { name }: Target,
    over: AbortSignal,
    fail: (error: unknown) => void,
  ): void {
    const credentialsIn = (policy: Policy): HeldCredential[] =>
      opened ? policy.credentialsFor(name, port).map(({ credential }) => credential) : [];
    const credentials = credentialsIn(this.settings.policy);
    // Over plain HTTP too, since the host may show what it was sent earlier.
    const values = new Set(this.settings.policy.credentialsFor(name).map(({ credential }) => credential.value));
    const mask = values.size > 0 ? new Mask([...values]) : undefined;
    const given = headersFor(request, !!mask);
    const headers = given.map(([header, text]) => [header, substitute(header.toLowerCase(), text, credentials)]);
    const used = credentials.filter((each) =>
      given.some(([header, text]) => substitute(header.toLowerCase(), text, [each]) !== text),
    );
    // A stream or a WebSocket must not outlast its credential. One that has only been given a new value goes on.
    const kept = (policy: Policy): boolean =>
      used.every((each) => credentialsIn(policy).some(({ name }) => name === each.name));
    if (used.length > 0) this.gate.cutUnless(kept, client, over);

    const { method, url: path } = request;
    const outgoing = send({
      agent,
      host: name,
      port,
      method,
      path,
      headers: headers.flat(),
      maxHeaderSize: HEADER_BYTES,
    });
    const guarded = (step: () => void): void => {
      try {
        step();
      } catch (error) {
        fail(error);
      }
    };
    over.addEventListener('abort', () => response.writableFinished || outgoing.destroy());
    outgoing
      .on('error', fail)
      .on('response', (answer) =>
        guarded(() => sendAnswer(answer, response, { mask, over, reader: this.readers.get(answer.socket) })),
      );
    if (!request.upgrade) return sendBody(request, outgoing);
    outgoing.on('upgrade', (answer, server, head) =>
      guarded(() => joinWebSocket(answer, response, server, head, mask)),
    );
    outgoing.end();
  }
}

/** `masked`: the answer must come uncompressed, so that a credential in it can be found. */
function headersFor(request: Request, masked: boolean): Header[] {
  const { host = '', 'content-length': length, 'transfer-encoding': chunked } = request.headers;
  const compression = masked ? ['accept-encoding', 'sec-websocket-extensions'] : [];
  const framing = request.upgrade ? ['content-length', 'transfer-encoding'] : [];
  const headers = headersOf(request, [...HOP_HEADERS, 'host', 'expect', 'http2-settings', ...compression, ...framing]);
  if (masked) headers.push(['Accept-Encoding', 'identity']);
  if (request.upgrade) headers.push(...UPGRADE);
  // Node would send such a request in chunks, which some servers refuse.
  else if (!length && !chunked && ['POST', 'PUT', 'PATCH'].includes(request.method ?? ''))
    headers.push(['Content-Length', '0']);
  return [['Host', host], ...headers];
}

function sendBody(request: Request, outgoing: ClientRequest): void {
  // The server may answer before it has the whole body, as a stream in both directions needs.
  if (request.headers['transfer-encoding']) outgoing.flushHeaders();
  // Once a whole answer has come, Node sends no more 'drain', which a plain pipe would wait for.
  const body = new Writable({
    write: (data: Buffer, _, done) => outgoing.write(data, () => done()),
    final: (done) => (outgoing.end(), done()),
  });
  request.pipe(body);
  // Many programs read no answer until they have sent everything.
  outgoing.on('close', () => request.unpipe(body).resume());
}

function joinWebSocket(
  answer: IncomingMessage,
  response: ServerResponse,
  server: Socket,
  head: Buffer,
  mask?: Mask,
): void {
  const { socket } = response.req;
  server.on('error', () => undefined).unshift(head);
  if (answer.headers.upgrade?.toLowerCase() !== 'websocket') throw new Error('another protocol');
  sendHead(answer, response, [...headersOf(answer, HOP_HEADERS), ...UPGRADE], mask);
  response.flushHeaders();
  response.detachSocket(socket);
  pipeline([server, ...(mask ? [masking(mask)] : []), socket], () => socket.destroySoon());
  socket.pipe(server);
}
