// Which names a computer may reach, and which get its credentials. Pure.
import { RefusalReason } from '../../shared/api.js';
import { covers, formatHost, type HostPattern, isHostName } from '../../shared/hosts.js';
import { type Network, parseHost } from '../../shared/network.js';
import type { HeldCredential, Permits } from '../../shared/node-protocol.js';

/** `named`: the connection itself shows the name, as its TLS name or its Host. */
export interface Target {
  name: string;
  port: number;
  named: boolean;
}

export type Decision = { is: 'allowed' } | { is: 'asked'; question: string } | { is: 'refused'; reason: RefusalReason };

/** A credential, with the one of its hosts that a name matches. */
export interface Match {
  credential: HeldCredential;
  host: HostPattern;
}

const ALLOWED: Decision = { is: 'allowed' };
const refused = (reason: RefusalReason): Decision => ({ is: 'refused', reason });

/** The same for all ports, since a certificate names none. */
export const certificateNameOf = (host: HostPattern): string => formatHost({ ...host, port: 0 });

export function matchesOf({ credentials }: Permits): Match[] {
  return credentials.flatMap((credential) =>
    credential.hosts.map((host) => ({ credential, host: parseHost(host, 'hosts') })),
  );
}

export class Policy {
  private readonly hosts: HostPattern[];
  private readonly matches: Match[];

  constructor(
    readonly network: Network,
    readonly permits: Permits,
  ) {
    // An answer counts only for as long as the agent lets a person give one.
    const answered = network.ask ? permits.allowed.map((host) => parseHost(host, 'an answer')) : [];
    this.hosts = [...network.hosts, ...answered];
    this.matches = matchesOf(permits);
  }

  connection({ name, port, named }: Target): Decision {
    if (!isHostName(name)) return refused(RefusalReason.NOT_LISTED);
    const fits = (host: HostPattern): boolean => covers(host, name) && (host.port ? host.port === port : named);
    if (this.network.internet || this.hosts.some(fits)) return ALLOWED;
    if (!this.network.ask) return refused(named ? RefusalReason.NOT_LISTED : RefusalReason.NEEDS_PORT);
    const question = formatHost({ name, port: named ? 0 : port });
    return this.ask(name, question, (host) => host === question);
  }

  /** Only an allowed name may be looked up outside the node. */
  lookup(name: string): Decision {
    if (!isHostName(name)) return refused(RefusalReason.NOT_LISTED);
    if (this.network.internet || this.hosts.some((host) => covers(host, name))) return ALLOWED;
    if (!this.network.ask) return refused(RefusalReason.NOT_LISTED);
    return this.ask(name, name, (host) => host === name || host.startsWith(`${name}:`));
  }

  /** The credentials that HTTPS requests to this name get. With no port, those of every port. */
  credentialsFor(name: string, port?: number): Match[] {
    return this.matches.filter(({ host }) => {
      // As in a certificate, the * stands for one label.
      const same = host.name === (host.below ? name.slice(name.indexOf('.') + 1) : name);
      return same && isHostName(name) && (!host.port || !port || host.port === port);
    });
  }

  private ask(name: string, question: string, isAsked: (host: string) => boolean): Decision {
    const { declined, asking } = this.permits;
    if (declined.includes(question) || declined.includes(name)) return refused(RefusalReason.DECLINED);
    if (asking.some(({ hosts, busy, room }) => hosts.some(isAsked) || (busy && room > 0)))
      return { is: 'asked', question };
    return refused(asking.some(({ busy }) => busy) ? RefusalReason.TOO_MANY_QUESTIONS : RefusalReason.NO_TURN);
  }
}
