// Credentials as the command shows them, which is never with a value.
import type { Agent, ListedCredentials } from '../client/index.js';
import { covers } from '../shared/hosts.js';
import { parseHost, parseNetwork } from '../shared/network.js';
import { note, printable, sayTable } from './output.js';

export function sayCredentials(credentials: ListedCredentials): void {
  const rows = Object.entries(credentials).flatMap(([name, { hosts, header }]) =>
    hosts.map((host, at) => (at === 0 ? [name, header || 'Authorization', host] : ['', '', host])),
  );
  sayTable(['CREDENTIAL', 'HEADER', 'HOSTS'], rows);
}

/** A credential does not open its hosts, which is easy to expect. */
export function noteClosedHosts({ id, network }: Agent, credentials: ListedCredentials): void {
  const { internet, ask, hosts: allowed } = parseNetwork(network);
  if (network.length === 0 || internet || ask) return;
  for (const [name, { hosts }] of Object.entries(credentials)) {
    const closed = hosts.filter((text) => {
      const host = parseHost(text, 'hosts');
      const example = host.below ? `x.${host.name}` : host.name;
      return !allowed.some((each) => covers(each, example) || covers(host, each.name));
    });
    if (closed.length > 0)
      note(`the network of ${printable(id)} must also allow ${closed.join(', ')}, or ${name} cannot be used there.`);
  }
}
