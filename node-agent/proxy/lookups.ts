// Answers a computer's lookups.
import type { Socket } from 'node:net';
import { pipeline } from 'node:stream/promises';
import * as dns from 'dns-packet';
import { isHostName, plainName } from '../../shared/hosts.js';
import { LIMITS } from '../../shared/limits.js';
import type { Peer } from '../network/proxy-protocol.js';
import type { Addresses } from './addresses.js';
import type { Reporter } from './reporter.js';
import { addressesIn, messagesFrom, queryFor, RCODE, type Resolver, withLength } from './resolver.js';
import type { Settings } from './settings.js';

/** Short, since a name may be allowed or refused at any moment. */
const TTL_SECONDS = 5;
/** The bits of a message's flags that are 0 in an ordinary query. */
const OPCODE = 0x7800;
const ZONE_TYPES = ['AXFR', 'IXFR'];
const IDLE_MS = 10_000;
/** Each would give a program the real address. The last two are SVCB and HTTPS. */
const ADDRESS_TYPES = ['A', 'AAAA', 'ANY', 'SVCB', 'HTTPS', 'UNKNOWN_64', 'UNKNOWN_65'];

export class Lookups {
  private open = 0;

  constructor(
    private readonly settings: Settings,
    private readonly resolver: Resolver,
    private readonly addresses: Addresses,
    private readonly reporter: Reporter,
  ) {}

  async serve(socket: Socket): Promise<void> {
    socket.setTimeout(IDLE_MS, () => socket.destroy());
    await pipeline(this.answersTo(socket), socket);
  }

  /** Undefined if too many are open, and the program is to try again. Rejects if it is no query. */
  async answer(query: Buffer, peer: Peer): Promise<Buffer | undefined> {
    if (this.open >= LIMITS.proxy.lookups) return undefined;
    this.open++;
    return this.answerNow(query, peer).finally(() => this.open--);
  }

  private async *answersTo(socket: Socket): AsyncGenerator<Buffer> {
    for await (const query of messagesFrom(socket)) {
      const answer = await this.answer(query, { protocol: 'tcp', port: socket.remotePort ?? 0 });
      if (answer) yield withLength(answer);
    }
  }

  private async answerNow(query: Buffer, peer: Peer): Promise<Buffer> {
    const { id, type, flags: asked = 0, questions = [] } = dns.decode(query);
    if (type !== 'query') throw new Error('not a query');
    const reply = (rcode: number, answers: dns.Answer[] = []): Buffer => {
      const flags = dns.RECURSION_DESIRED | dns.RECURSION_AVAILABLE | rcode;
      return dns.encode({ id, type: 'response', flags, questions, answers });
    };
    const [question] = questions;
    if (!question || questions.length > 1) return reply(RCODE.FORMERR);
    // The host's resolvers may trust the host with updates and whole zones.
    if (asked & OPCODE || ZONE_TYPES.includes(question.type)) return reply(RCODE.NOTIMP);
    const name = plainName(question.name);
    const forward = async (message = queryFor(id, { name, type: question.type })): Promise<Buffer> => {
      const answer = await this.resolver.exchange(message, peer.protocol === 'tcp');
      if (answer && (question.type === 'A' || question.type === 'AAAA'))
        for (const { data } of addressesIn(answer)) this.reporter.noteName(data, name);
      return answer ?? reply(RCODE.SERVFAIL);
    };

    const { policy } = this.settings;
    const hasCredential = policy.credentialsFor(name).length > 0;
    if (policy.network.internet && !hasCredential) return forward(query);
    const decision = policy.lookup(name);
    // A service's name, such as apt's _http._tcp.deb.debian.org, is a refusal only if its host is.
    const host = name.replace(/^(_[^.]+\.)+/, '');
    const incidental = !isHostName(host) || host.endsWith('.arpa');
    if (decision.is === 'refused' || (decision.is === 'asked' && (incidental || host !== name))) {
      const ofHost = policy.lookup(host);
      if (ofHost.is === 'refused' && !incidental)
        await this.reporter.refuse({ host, port: 0, reason: ofHost.reason, address: '' }, peer);
      // Programs take REFUSED for a passing fault, and try again for minutes.
      return reply(RCODE.NXDOMAIN);
    }
    if (decision.is === 'allowed') {
      if (!ADDRESS_TYPES.includes(question.type)) return forward();
      const { rcode, addresses } = await this.resolver.resolve(name);
      if (addresses.length === 0) return reply(rcode);
      // In an allowed range every port and protocol is open, with no proxy in the way.
      if (!hasCredential && addresses.every(this.settings.reach.directly)) return forward();
    }
    if (question.type !== 'A') return reply(RCODE.NOERROR);
    return reply(RCODE.NOERROR, [{ type: 'A', name: question.name, ttl: TTL_SECONDS, data: this.addresses.of(name) }]);
  }
}
