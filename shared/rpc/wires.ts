// The calling side of wire.ts.
import { connect, isIP, type Socket } from 'node:net';
import { checkServerIdentity, connect as connectTls, TLSSocket } from 'node:tls';
import { CasuloError } from '../errors.js';
import { LIMITS } from '../limits.js';
import type { Peer } from './connection.js';
import { parseEndpoint } from './listen.js';
import { cancelled, refusalFromJson, timedOut } from './status.js';
import { GREETING, IDLE_MS, Kind, Wire, WIRE_PROTOCOL } from './wire.js';

const MOST_WIRES = 64;
/** A guest's have no time limit, since it may be frozen for any time. */
const IDLE_LOCAL_WIRES = 4;
/** A peer that has none may be upgraded, or be a standby that takes over. */
const ASK_AGAIN_MS = 30_000;
const TCP_KEEPALIVE_MS = 30_000;

export interface WireCall {
  path: string;
  headers: Record<string, string>;
  requests: AsyncIterable<Buffer> | Iterable<Buffer>;
  mostBytes: number;
  signal?: AbortSignal | undefined;
  /** As of performance.now(). */
  deadlineAt: number;
}

/** The wires to one peer. A call has one to itself, and cancels by closing it. */
export class Wires {
  private readonly all = new Set<Socket>();
  private readonly idle: Wire[] = [];
  private readonly local: boolean;
  private askAgainAt = 0;
  private known = false;

  constructor(
    private readonly peer: Peer,
    private readonly unreachable: (details: string) => CasuloError,
  ) {
    this.local = peer.address.startsWith('unix:');
  }

  /** Undefined if none is to be had, as from an older peer or through a proxy for gRPC. gRPC then says what is wrong. */
  async take(deadlineAt: number, signal?: AbortSignal): Promise<Wire | undefined> {
    const wire =
      this.idle.pop() ?? (performance.now() < this.askAgainAt ? undefined : await this.open(deadlineAt, signal));
    wire?.socket.setTimeout(0).ref();
    return wire;
  }

  /** Yields the answers. */
  async *call(
    wire: Wire,
    { path, headers, requests, mostBytes, signal, deadlineAt }: WireCall,
  ): AsyncGenerator<Buffer> {
    let [failure, sentAll, over]: [Error | undefined, boolean, boolean] = [undefined, false, false];
    const fail = (error: Error): void => void (over || ((failure ??= error), wire.close('cancelled')));
    const cancel = (): void => fail(cancelled());
    const timer = timerAt(deadlineAt, () => fail(timedOut()));
    const send = async (): Promise<void> => {
      await wire.send(Kind.CALL, Buffer.from(JSON.stringify({ path, headers })));
      for await (const bytes of requests) {
        if (bytes.length > LIMITS.messageBytes) throw tooLarge(bytes.length);
        if (!(await wire.send(Kind.MESSAGE, bytes))) return;
      }
      sentAll = true;
      await wire.send(Kind.END);
    };
    wire.mostBytes = Math.min(mostBytes, LIMITS.messageBytes);
    wire.setBusy(true);
    signal?.addEventListener('abort', cancel);
    if (signal?.aborted) cancel();
    send().catch(fail);
    let ended = false;
    try {
      for (let frame; (frame = await wire.next()) && !failure;) {
        if (frame.kind === Kind.MESSAGE) yield frame.payload;
        else if (!(ended = frame.kind === Kind.END)) wire.close('the peer broke the protocol');
        else if (frame.payload.length > 0) throw refusalFromJson(frame.payload, this.unreachable);
        else return;
      }
      // Whatever broke this one has most likely broken those too.
      if (!failure) for (const other of [...this.idle]) other.close('another one broke');
      throw failure ?? this.unreachable(wire.failure ?? '');
    } finally {
      over = true;
      clearTimeout(timer);
      signal?.removeEventListener('abort', cancel);
      // Its reader may leave at the last answer.
      ended ||= wire.ready === Kind.END && !!(await wire.next());
      if (ended && sentAll) this.giveBack(wire);
      else wire.close('cancelled');
    }
  }

  close(): void {
    this.askAgainAt = Infinity;
    for (const socket of this.all) socket.destroy();
  }

  private giveBack(wire: Wire): void {
    if (wire.failure || wire.ready || (this.local && this.idle.length >= IDLE_LOCAL_WIRES))
      return wire.close('not needed');
    wire.setBusy(false);
    wire.socket.setTimeout(this.local ? 0 : IDLE_MS).unref();
    this.idle.push(wire);
  }

  private async open(deadlineAt: number, signal?: AbortSignal): Promise<Wire | undefined> {
    const [{ keepaliveMs }, heard] = [this.peer, this.peer.heard()];
    const socket = this.all.size < MOST_WIRES ? this.dial() : undefined;
    if (!socket) return undefined;
    this.all.add(socket.once('close', () => this.all.delete(socket)));
    const outcome = await greet(socket, Math.min(deadlineAt, performance.now() + (keepaliveMs ?? Infinity)), signal);
    if (outcome !== 'agreed') {
      socket.destroy();
      if (outcome === 'cancelled') throw cancelled();
      if (outcome === 'silent' && performance.now() + 1 >= deadlineAt) throw timedOut();
      // A peer that answers on other connections is only busy.
      if (outcome === 'silent' && this.peer.heard() > heard) return undefined;
      // gRPC would only wait as long again.
      if (outcome === 'silent' && this.known) throw this.unreachable('no answer in time');
      if (outcome !== 'absent') this.askAgainAt = Math.max(this.askAgainAt, performance.now() + ASK_AGAIN_MS);
      return undefined;
    }
    this.known = true;
    const wire = new Wire(socket, this.local ? undefined : { patienceMs: keepaliveMs && 2 * keepaliveMs });
    socket.on('timeout', () => wire.close('not needed'));
    wire.onClose = () => void (this.idle.includes(wire) && this.idle.splice(this.idle.indexOf(wire), 1));
    return wire;
  }

  /** Undefined for an address that only gRPC can read. */
  private dial(): Socket | undefined {
    const { address, tls } = this.peer;
    if (this.local) return connect(address.slice('unix:'.length));
    const endpoint = parseEndpoint(address);
    if (!endpoint) return undefined;
    const name = tls?.serverName ?? endpoint.host;
    const socket = tls
      ? connectTls({
          ...{ ...endpoint, ca: tls.ca, cert: tls.cert, key: tls.key, ALPNProtocols: [WIRE_PROTOCOL, 'h2'] },
          servername: isIP(name) ? 'casulo' : name,
          checkServerIdentity: (_, peer) => checkServerIdentity(name, peer),
        })
      : connect(endpoint);
    return socket.setNoDelay(true).setKeepAlive(true, TCP_KEEPALIVE_MS);
  }
}

type Greeting = 'agreed' | 'declined' | 'absent' | 'silent' | 'cancelled';

function greet(socket: Socket, giveUpAt: number, signal?: AbortSignal): Promise<Greeting> {
  let [timer, cancel]: [NodeJS.Timeout?, (() => void)?] = [];
  return new Promise<Greeting>((resolve) => {
    let connected = false;
    timer = timerAt(giveUpAt, () => resolve('silent'));
    signal?.addEventListener('abort', (cancel = () => resolve('cancelled')));
    socket.once('connect', () => (connected = true));
    socket.on('error', () => undefined).once('close', () => resolve(connected ? 'declined' : 'absent'));
    if (socket instanceof TLSSocket)
      socket.once('secureConnect', () => resolve(socket.alpnProtocol === WIRE_PROTOCOL ? 'agreed' : 'declined'));
    else {
      socket.once('data', (data: Buffer) => resolve(data.toString() === GREETING ? 'agreed' : 'declined'));
      socket.write(GREETING);
    }
  }).finally(() => {
    clearTimeout(timer);
    if (cancel) signal?.removeEventListener('abort', cancel);
  });
}

/** Node takes a wait beyond 24 days for none. */
function timerAt(time: number, then: () => void): NodeJS.Timeout | undefined {
  const ms = Math.max(0, Math.ceil(time - performance.now()));
  return ms < 2 ** 31 ? setTimeout(then, ms) : undefined;
}

function tooLarge(bytes: number): CasuloError {
  return new CasuloError('LIMIT_EXCEEDED', `A message has ${bytes} bytes, and the limit is ${LIMITS.messageBytes}.`);
}
