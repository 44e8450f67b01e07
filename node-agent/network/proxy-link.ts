import { closeSync, existsSync, fstatSync, openSync, rmSync, statSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { LRUCache } from 'lru-cache';
import { systemClock as clock } from '../../shared/clock.js';
import { Condition } from '../../shared/condition.js';
import { LIMITS } from '../../shared/limits.js';
import type { Log } from '../../shared/log.js';
import type { Permits } from '../../shared/node-protocol.js';
import { type Counts, Tally } from '../../shared/traffic.js';
import { unlessGone } from '../cgroups/files.js';
import { certify } from './certificates.js';
import { type Activity, activityOf, readCounters } from './counters.js';
import { certificateNameOf, matchesOf } from './policy.js';
import type { Collected, OnNotice, Proxy } from './proxy.js';
import { type ProxyFolder, shareWithProxy } from './proxy-folder.js';
import { AGENT_SOCKET, type FromProxy, type Peer, type ProxyFiles, type ToProxy } from './proxy-protocol.js';
import { holderOf } from './sockets.js';

const COLLECT_MS = 500;
const LOOK_MS = 1000;
/** Those of withdrawn credentials are kept up to this many, since running programs trust them and no later one. */
const KEPT_CERTIFICATES = 64;

/** The node agent's side of one boot's proxy. */
export class ProxyLink implements Proxy {
  private given?: ProxyFiles['permits'];
  private readonly server = createServer((socket) => this.listenTo(socket));
  /** Set while the proxy runs, which is only while it has work. */
  private socket?: Socket;
  private readonly tally = new Tally();
  private names?: LRUCache<string, string>;
  private readonly collections = { asked: 0, answered: 0, changed: new Condition() };
  private counted: Activity = { packets: 0, failures: 0 };
  private readonly namespaceId?: number;
  private seenAt = -Infinity;

  constructor(
    private readonly folder: ProxyFolder,
    private readonly onNotice: OnNotice,
    private readonly log: Log,
    private readonly onClose: () => void,
  ) {
    this.namespaceId = statSync(`/proc/${folder.pid}/ns/net`, { throwIfNoEntry: false })?.ino;
    folder.make();
    this.given = folder.read('permits');
    const path = join(folder.path, AGENT_SOCKET);
    rmSync(path, { force: true });
    this.server.on('error', (err) => log.warn({ err, path }, "a computer's proxy cannot be heard"));
    this.server.listen(path, () => unlessGone(() => shareWithProxy(path, 0o660))).unref();
  }

  get permits(): Permits | undefined {
    return this.given?.permits;
  }

  get authorities(): string[] {
    return Object.values(this.given?.certificates ?? {}).map(({ authority }) => authority);
  }

  get lost(): boolean {
    if (clock.monotonic() - this.seenAt < LOOK_MS) return false;
    // The listener ends with its container, whose death has a cause of its own.
    if (!this.folder.ports() && existsSync(`/proc/${this.folder.pid}/ns/net`)) return true;
    this.seenAt = clock.monotonic();
    return false;
  }

  async setPermits(permits: Permits): Promise<void> {
    const earlier = this.given?.certificates ?? {};
    const hosts = new Map(matchesOf(permits).map(({ host }) => [certificateNameOf(host), host]));
    const unused = Object.entries(earlier).filter(([name]) => !hosts.has(name));
    const certificates = Object.fromEntries(unused.slice(-KEPT_CERTIFICATES));
    for (const [name, host] of hosts) certificates[name] = earlier[name] ?? (await certify(host));
    unlessGone(() => this.folder.write('permits', { permits, certificates }));
    this.given = { permits, certificates };
  }

  mayHaveRefused(): boolean {
    return activityOf(this.folder.pid).failures > this.counted.failures;
  }

  async collect(): Promise<Collected> {
    const [counters] = await Promise.all([this.takeCounters(), this.askProxy()]);
    const byAddress = counters.map((each) => ({
      ...each,
      address: each.host,
      host: this.names?.get(each.host) ?? each.host,
    }));
    return { byName: this.tally.take(), byAddress };
  }

  holderOf(peer: Peer, pids: number[]): Promise<number | undefined> {
    return holderOf(this.folder.pid, peer, pids);
  }

  close(forGood: boolean): void {
    this.onClose();
    this.server.close();
    this.socket?.destroy();
    if (forGood) this.folder.remove();
  }

  private async takeCounters(): Promise<Counts[]> {
    const now = activityOf(this.folder.pid);
    if (now.packets <= this.counted.packets && now.failures <= this.counted.failures) return [];
    this.counted = now;
    let namespace: number | undefined;
    try {
      namespace = openSync(`/proc/${this.folder.pid}/ns/net`, 'r');
      // The number may have gone to another process.
      if (fstatSync(namespace).ino !== this.namespaceId) return [];
      const { counts, readings } = await readCounters(namespace, this.folder.read('readings') ?? {});
      this.folder.write('readings', readings);
      return counts;
    } catch (err) {
      this.log.debug({ err }, "a computer's traffic could not be counted");
      return [];
    } finally {
      if (namespace !== undefined) closeSync(namespace);
    }
  }

  private async askProxy(): Promise<void> {
    const { socket, collections } = this;
    if (!socket) return;
    const number = ++collections.asked;
    send(socket, { collect: number });
    const over = (): boolean => collections.answered >= number || this.socket !== socket;
    await collections.changed.untilAtMost(clock, COLLECT_MS, over);
  }

  private listenTo(socket: Socket): void {
    this.socket = socket.unref();
    socket.on('close', () => {
      if (this.socket === socket) this.socket = undefined;
      this.collections.changed.notify();
    });
    createInterface({ input: socket })
      .on('error', () => undefined)
      .on('line', (line) => {
        // A proxy that is killed may leave half a line.
        this.hear(socket, line).catch((err: unknown) => this.log.debug({ err }, "a proxy's message was dropped"));
      });
  }

  private async hear(socket: Socket, line: string): Promise<void> {
    const message = JSON.parse(line) as FromProxy;
    if ('notice' in message) {
      await this.onNotice(message.notice);
      return send(socket, { heard: message.number });
    }
    for (const counts of message.counted.traffic) this.tally.add(counts);
    for (const [address, name] of message.counted.names)
      (this.names ??= new LRUCache({ max: LIMITS.proxy.names })).set(address, name);
    this.collections.answered = Math.max(this.collections.answered, message.number ?? 0);
    this.collections.changed.notify();
  }
}

function send(socket: Socket, message: ToProxy): void {
  if (socket.writable) socket.write(`${JSON.stringify(message)}\n`);
}
