// Tells the node agent what is refused and held, and counts traffic for it. It never has contents.
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { TokenBucket } from 'limiter';
import { LRUCache } from 'lru-cache';
import type { Refusal } from '../../shared/api.js';
import { atMost, systemClock as clock } from '../../shared/clock.js';
import { LIMITS } from '../../shared/limits.js';
import { Tally } from '../../shared/traffic.js';
import { AGENT_SOCKET, type FromProxy, type Notice, type Peer, type ToProxy } from '../network/proxy-protocol.js';

/** How long a refusal waits for the node agent to find its command, which is gone soon after. */
const HEARD_MS = 500;
/** Refusals past this rate are only counted. */
const NOTICES = { bucketSize: 50, tokensPerInterval: 20, interval: 'second' } as const;

export class Reporter {
  private socket?: Socket;
  private readonly tally = new Tally();
  private readonly names = new LRUCache<string, string>({ max: LIMITS.proxy.names });
  /** Each adds what its connection has carried since the last time. */
  private readonly meters = new Set<() => void>();
  private readonly unheard = new Map<number, () => void>();
  private readonly allowance = new TokenBucket(NOTICES);
  private notices = 0;

  constructor(private readonly folder: string) {
    this.allowance.content = NOTICES.bucketSize;
  }

  /** Resolves whether or not the node agent is there. */
  async connect(): Promise<void> {
    const socket = (this.socket = connect(join(this.folder, AGENT_SOCKET)));
    socket.on('close', () => (this.socket = undefined));
    createInterface({ input: socket })
      .on('error', () => undefined)
      .on('line', (line) => this.hear(JSON.parse(line) as ToProxy));
    await once(socket, 'connect').catch(() => undefined);
  }

  tick(): void {
    if (!this.socket) void this.connect();
  }

  /** Sends what is left. True once there is nothing more to send. */
  handOver(): boolean {
    if (this.tally.empty && this.names.size === 0) return !this.socket?.writableLength;
    if (this.listening) this.sendCounts();
    return false;
  }

  /** Resolves once the refusal may be carried out. */
  async refuse(refusal: Refusal, peer: Peer): Promise<void> {
    const { host, port, reason } = refusal;
    this.tally.add({ host, port, reason, refusals: 1 });
    if (this.allowance.tryRemoveTokens(1)) await this.tell({ refusal, peer });
  }

  /** `surely`: it is the only notice of its question for now, and so is not rationed. */
  hold(notice: Notice, surely: boolean): void {
    if (surely || this.allowance.tryRemoveTokens(1)) void this.tell(notice);
  }

  noteName(address: string, name: string): void {
    this.names.set(address, name);
  }

  /** Counts a connection to a server, and its bytes for as long as it lasts. */
  meter(host: string, port: number, socket: Socket): void {
    const counted = { sent: 0, received: 0 };
    const read = (): void => {
      const [sent, received] = [
        Math.max(counted.sent, socket.bytesWritten),
        Math.max(counted.received, socket.bytesRead),
      ];
      const more = { sentBytes: sent - counted.sent, receivedBytes: received - counted.received };
      if (more.sentBytes + more.receivedBytes > 0) this.tally.add({ host, port, ...more });
      Object.assign(counted, { sent, received });
    };
    this.tally.add({ host, port, connections: 1 });
    this.meters.add(read);
    socket.on('close', () => (read(), this.meters.delete(read)));
  }

  /** A node agent that is stalled gets nothing more until it reads again. */
  private get listening(): boolean {
    return !!this.socket?.writable && !this.socket.connecting && !this.socket.writableNeedDrain;
  }

  private async tell(notice: Notice): Promise<void> {
    if (!this.listening) return;
    const number = ++this.notices;
    this.send({ notice, number });
    await atMost(clock, HEARD_MS, new Promise<void>((heard) => this.unheard.set(number, heard)));
    this.unheard.delete(number);
  }

  private hear(message: ToProxy): void {
    if ('heard' in message) this.unheard.get(message.heard)?.();
    else if ('collect' in message) this.sendCounts(message.collect);
  }

  private sendCounts(number?: number): void {
    for (const read of this.meters) read();
    this.send({ counted: { traffic: this.tally.take(), names: [...this.names.entries()].reverse() }, number });
    this.names.clear();
  }

  private send(message: FromProxy): void {
    this.socket?.write(`${JSON.stringify(message)}\n`);
  }
}
