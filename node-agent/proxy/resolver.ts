// Asks the host's resolvers.
import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { Resolver as SystemResolver } from 'node:dns';
import { on, once } from 'node:events';
import { addAbortSignal, type Readable } from 'node:stream';
import { connect, isIP } from 'node:net';
import * as dns from 'dns-packet';
import { LRUCache } from 'lru-cache';
import { LIMITS } from '../../shared/limits.js';

export const RCODE = { NOERROR: 0, FORMERR: 1, SERVFAIL: 2, NXDOMAIN: 3, NOTIMP: 4 } as const;
const PORT = 53;
/** Two resolvers can be tried within the five seconds that a program usually waits. */
const TRY_MS = 2000;
const ROUNDS = 2;
const SERVERS_MS = 1000;
const LONGEST_CACHE_SECONDS = 60;

export interface Found {
  rcode: number;
  addresses: string[];
}

export class Resolver {
  private host = { servers: [] as string[], at: -Infinity };
  private readonly cache = new LRUCache<string, Found>({
    max: LIMITS.proxy.names,
    ttl: 1,
    ignoreFetchAbort: true,
    fetchMethod: async (key, _, { options }) => {
      const { found, seconds } = await this.find(key.split(' ')[0] ?? '');
      options.ttl = Math.max(1, seconds * 1000);
      return found;
    },
  });

  /** `pinned` gives those that Docker's settings name, if they do. */
  constructor(private readonly pinned: () => string[] | undefined) {}

  /** A name's IPv4 addresses or, if it has none, its IPv6 ones. What other resolvers once said does not count. */
  async resolve(name: string): Promise<Found> {
    return (await this.cache.fetch(`${name} ${this.servers.join()}`)) ?? { rcode: RCODE.SERVFAIL, addresses: [] };
  }

  /** The first useful answer to a query. Undefined if no resolver gave any. */
  async exchange(query: Buffer, overTcp: boolean): Promise<Buffer | undefined> {
    let answer: Buffer | undefined;
    for (let round = 0; round < ROUNDS && !answer; round++) {
      for (const server of this.servers) {
        answer = await (overTcp ? askOverTcp : askOverUdp)(server, query, AbortSignal.timeout(TRY_MS)).catch(
          () => answer,
        );
        if (answer && [RCODE.NOERROR, RCODE.NXDOMAIN].some((good) => good === rcodeOf(answer))) return answer;
      }
    }
    return answer;
  }

  private get servers(): string[] {
    const [pinned, at] = [this.pinned(), performance.now()];
    if (pinned) return pinned;
    // A new one reads /etc/resolv.conf again.
    if (at - this.host.at > SERVERS_MS) this.host = { servers: new SystemResolver().getServers(), at };
    return this.host.servers;
  }

  private async find(name: string, type: 'A' | 'AAAA' = 'A'): Promise<{ found: Found; seconds: number }> {
    const query = queryFor(randomInt(2 ** 16), { name, type });
    let answer = await this.exchange(query, false);
    if (answer && answer.readUInt16BE(2) & dns.TRUNCATED_RESPONSE) answer = await this.exchange(query, true);
    const [rcode, records] = [rcodeOf(answer), answer ? addressesIn(answer) : []];
    if (rcode === RCODE.NOERROR && records.length === 0 && type === 'A') return this.find(name, 'AAAA');
    const seconds = records.length > 0 ? Math.min(LONGEST_CACHE_SECONDS, ...records.map(({ ttl = 0 }) => ttl)) : 0;
    return { found: { rcode, addresses: records.map(({ data }) => data) }, seconds };
  }
}

/** It carries nothing but the name and the type. */
export function queryFor(id: number | undefined, question: dns.Question): Buffer {
  return dns.encode({ id, type: 'query', flags: dns.RECURSION_DESIRED, questions: [question] });
}

/** None if it cannot be decoded, as one that was cut short for UDP may not. */
export function addressesIn(answer: Buffer): dns.StringAnswer[] {
  try {
    const { answers = [] } = dns.decode(answer);
    return answers.flatMap((record) => (record.type === 'A' || record.type === 'AAAA' ? record : []));
  } catch {
    return [];
  }
}

/** Over TCP, each message follows its length. */
export async function* messagesFrom(socket: Readable): AsyncGenerator<Buffer> {
  let unread = Buffer.alloc(0);
  for await (const data of socket as AsyncIterable<Buffer>) {
    unread = Buffer.concat([unread, data]);
    for (let end; unread.length >= 2 && unread.length >= (end = 2 + unread.readUInt16BE());) {
      yield unread.subarray(2, end);
      unread = unread.subarray(end);
    }
  }
}

export function withLength(message: Buffer): Buffer {
  return Buffer.concat([Buffer.of(message.length >> 8, message.length & 255), message]);
}

/** An answer that is only passed on need not be one that can be decoded. */
function rcodeOf(answer: Buffer | undefined): number {
  return (answer?.[3] ?? RCODE.SERVFAIL) & 15;
}

async function askOverUdp(server: string, query: Buffer, signal: AbortSignal): Promise<Buffer | undefined> {
  const socket = createSocket(isIP(server) === 4 ? 'udp4' : 'udp6').on('error', () => undefined);
  try {
    socket.connect(PORT, server);
    await once(socket, 'connect', { signal });
    socket.send(query);
    for await (const [answer] of on(socket, 'message', { signal }) as AsyncIterable<[Buffer]>)
      if (answer.subarray(0, 2).equals(query.subarray(0, 2))) return answer;
    return undefined;
  } finally {
    socket.close();
  }
}

async function askOverTcp(server: string, query: Buffer, signal: AbortSignal): Promise<Buffer | undefined> {
  const socket = addAbortSignal(signal, connect(PORT, server));
  socket.write(withLength(query));
  for await (const answer of messagesFrom(socket)) return answer;
  return undefined;
}
