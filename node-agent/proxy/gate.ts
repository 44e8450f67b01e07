// Decides on each connection and request, holds those that wait for an answer, and makes the connections to servers.
import { once } from 'node:events';
import { isIP, type Socket, type TcpNetConnectOpts } from 'node:net';
import { type Refusal, RefusalReason } from '../../shared/api.js';
import { systemClock as clock } from '../../shared/clock.js';
import { isHostName } from '../../shared/hosts.js';
import { LIMITS } from '../../shared/limits.js';
import type { Policy, Target } from '../network/policy.js';
import type { Peer } from '../network/proxy-protocol.js';
import { leave } from './relay.js';
import type { Reporter } from './reporter.js';
import type { Resolver } from './resolver.js';
import type { Settings } from './settings.js';

/** A question is repeated this often, since the node agent may have been away. */
const REPEAT_MS = 1000;
const CONNECT_MS = 10_000;
const TRIED_ADDRESSES = 4;
const KEEPALIVE_MS = 60_000;
const NO_NAME = '(no name)';

/** The computer's end of a connection. */
export interface Client {
  peer: Peer;
  /** Aborted once it has closed. */
  gone: AbortSignal;
  cut(): void;
}

export class Refused extends Error {
  constructor(readonly refusal: Refusal) {
    super(refusal.reason);
  }
}

export class Gate {
  /** When the node agent was last told of each question that holds a connection. */
  private readonly toldAt = new Map<string, number>();

  constructor(
    private readonly settings: Settings,
    private readonly resolver: Resolver,
    private readonly reporter: Reporter,
  ) {}

  /** Resolves once the target is allowed, which may take a person's answer. Otherwise it throws, as `Refused` if it is. */
  async admit(target: Target, client: Client): Promise<void> {
    const since = clock.monotonic();
    for (let first = true; ; first = false) {
      const { policy } = this.settings;
      const decision = policy.connection(target);
      if (decision.is === 'allowed') return;
      if (decision.is === 'refused') return this.refuse(target, decision.reason, client);
      const leftMs = since + policy.permits.holdMs - clock.monotonic();
      if (leftMs <= 0 || client.gone.aborted) return this.refuse(target, RefusalReason.PENDING, client);
      this.ask(decision.question, target, client, first);
      const changed = (): boolean => this.settings.policy !== policy;
      await this.settings.changed.untilAtMost(clock, Math.min(leftMs, REPEAT_MS), changed, client.gone);
    }
  }

  async refuse({ name, port }: Target, reason: RefusalReason, { peer }: Client, address = ''): Promise<never> {
    // What is no name is the computer's own text, which is kept out of events and explanations.
    const refusal = { host: isHostName(name) || isIP(name) ? name : NO_NAME, port, reason, address };
    await this.reporter.refuse(refusal, peer);
    throw new Refused(refusal);
  }

  /** Cuts the connection as soon as a change of settings makes `holds` false, unless `over` has aborted by then. */
  cutUnless(holds: (policy: Policy) => boolean, client: Client, over = client.gone): void {
    const broken = this.settings.changed.until(() => !holds(this.settings.policy), over);
    void broken.then((is) => is && client.cut());
  }

  /** For a target that was admitted. The address that is checked is the one that is connected to. */
  async dial<Made extends Socket>(
    target: Target,
    client: Client,
    connect: (to: TcpNetConnectOpts) => Made,
  ): Promise<Made> {
    const { addresses } = await this.resolver.resolve(target.name);
    const allowed = addresses.filter(this.settings.reach.byName);
    if (allowed.length === 0 && addresses.length > 0)
      return this.refuse(target, RefusalReason.PROTECTED_ADDRESS, client, addresses[0]);
    for (const host of allowed.slice(0, TRIED_ADDRESSES)) {
      client.gone.throwIfAborted();
      const socket = connect({ host, port: target.port });
      const over = new AbortController();
      const giveUp = (): void => void socket.destroy(new Error('given up'));
      client.gone.addEventListener('abort', () => (socket.connecting ? giveUp() : leave(socket)), {
        signal: over.signal,
      });
      socket.on('error', () => undefined).on('close', () => over.abort());
      const timer = setTimeout(giveUp, CONNECT_MS);
      const failure = await once(socket, 'connect').then(
        () => undefined,
        (error: unknown) => error,
      );
      clearTimeout(timer);
      if (failure) continue;
      socket.setNoDelay().setKeepAlive(true, KEEPALIVE_MS);
      const stillAllowed = (policy: Policy): boolean =>
        policy.connection(target).is === 'allowed' && this.settings.reach.byName(host);
      this.cutUnless(stillAllowed, client, over.signal);
      this.reporter.meter(target.name, target.port, socket);
      return socket;
    }
    throw new Error(`${target.name} cannot be reached`);
  }

  private ask(question: string, { name: host, port }: Target, { peer }: Client, first: boolean): void {
    const now = clock.monotonic();
    for (const [each, at] of this.toldAt) if (now - at >= REPEAT_MS / 2) this.toldAt.delete(each);
    const due = !this.toldAt.has(question) && this.toldAt.size < LIMITS.questions.unanswered;
    if (due) this.toldAt.set(question, now);
    const refusal = { host, port, reason: RefusalReason.PENDING, address: '' };
    if (due || first) this.reporter.hold({ refusal, peer, question }, due);
  }
}
