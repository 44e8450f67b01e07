import { CreateGatewayTokenResponse, Gateway } from '../../shared/api.js';
import { withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { note, printable, say, sayJson, sayTable } from '../output.js';
import { shellQuote } from '../shell-quote.js';
import { noteIfOnlyLocal } from './node.js';

type Flags = ConnectFlags & { json?: boolean };

export async function joinCommand(flags: Flags & { name: string }): Promise<void> {
  const made = await withClient(flags, ({ api }) => api.fleet.createGatewayToken({ name: flags.name }));
  if (flags.json) return sayJson(CreateGatewayTokenResponse.toJSON(made));
  const { addresses, gatewayToken, caFingerprint, tokenId } = made;
  note(`this line runs a gateway, on any number of hosts, until "casulo token revoke ${tokenId}":`);
  say(
    `CASULO_GATEWAY_TOKEN=${gatewayToken} casulo gateway --coordinator ${shellQuote(addresses.join(','))} --ca-fingerprint ${caFingerprint}`,
  );
  noteIfOnlyLocal(addresses);
}

export async function ls(flags: Flags): Promise<void> {
  const { gateways } = await withClient(flags, ({ api }) => api.fleet.listGateways({}));
  if (flags.json) return sayJson(gateways.map((each) => Gateway.toJSON(each)));
  if (gateways.length === 0) return say('No gateway is connected. Add one with: casulo gateway join-command');
  sayTable(
    ['HOST', 'ADDRESS', 'LINKS', 'CONNECTIONS', 'TOKEN', 'VERSION'],
    gateways.map(({ hostname, address, links, connections, tokenId, version }) =>
      [hostname, address, `${links}`, `${connections}`, tokenId, version].map(printable),
    ),
  );
}
