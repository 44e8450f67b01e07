import { FileServiceDefinition } from '../shared/api.js';
import type { Credentials } from '../shared/certificates.js';
import { CasuloError } from '../shared/errors.js';
import { type EnterResponse, InsideServiceDefinition } from '../shared/node-protocol.js';
import { Channel } from '../shared/rpc/channel.js';
import type { Admitter, Way } from './visit.js';

/** As the coordinator's own calls to a node. */
const KEEPALIVE_MS = 4000;
const CALL_TIMEOUT_MS = 120_000;
const WARN_EVERY_MS = 60_000;

interface NodeChannel extends Pick<EnterResponse, 'address' | 'serverName'> {
  channel: Channel;
}

export type Entry = Way & Pick<EnterResponse, 'longPolls'>;

/** A gateway's connections to nodes, made when a link first leads to one. */
export class NodeChannels {
  private readonly byId = new Map<string, NodeChannel>();
  private readonly warnedAt = new Map<string, number>();

  constructor(private readonly host: Pick<Admitter, 'clock' | 'log'>) {}

  wayOf(entry: EnterResponse, credentials: Credentials): Entry {
    const { pass, appStarting, cdpPort, cdpPath, longPolls } = entry;
    const { channel } = this.reach(entry, credentials);
    const [inside, files] = [channel.stub(InsideServiceDefinition, pass), channel.stub(FileServiceDefinition, pass)];
    return { inside, files, appStarting, cdpPort, cdpPath, longPolls };
  }

  /** Ends their open calls too. */
  close(nodeIds: Iterable<string> = this.byId.keys()): void {
    for (const id of nodeIds) {
      this.byId.get(id)?.channel.close();
      this.byId.delete(id);
    }
  }

  private reach({ nodeId, address, serverName }: EnterResponse, credentials: Credentials): NodeChannel {
    const known = this.byId.get(nodeId);
    if (known?.address === address && known.serverName === serverName) return known;
    known?.channel.close();
    const channel = new Channel({
      address,
      tls: { ...credentials, serverName },
      keepaliveMs: KEEPALIVE_MS,
      timeoutMs: CALL_TIMEOUT_MS,
      unreachable: (details) => {
        this.onUnreachable(nodeId, address, details);
        return new CasuloError('NODE_UNAVAILABLE', `The node ${nodeId} is not answering (${details}).`);
      },
    });
    const made = { address, serverName, channel };
    this.byId.set(nodeId, made);
    return made;
  }

  /** A visitor's page does not say why, and a closed port between a gateway and a node is an easy mistake. */
  private onUnreachable(nodeId: string, address: string, reason: string): void {
    const now = this.host.clock.monotonic();
    if (now < (this.warnedAt.get(nodeId) ?? -Infinity) + WARN_EVERY_MS) return;
    this.warnedAt.set(nodeId, now);
    this.host.log.warn({ nodeId, address, reason }, 'this gateway cannot reach a node agent');
  }
}
