import { FileServiceDefinition, ProcessServiceDefinition } from '../../shared/api.js';
import type { Credentials } from '../../shared/certificates.js';
import {
  HistoryServiceDefinition,
  InsideServiceDefinition,
  KernelServiceDefinition,
  MoveServiceDefinition,
  NodeServiceDefinition,
  SaveServiceDefinition,
} from '../../shared/node-protocol.js';
import { Channel } from '../../shared/rpc/channel.js';
import { serverNameOf } from '../credentials/node-keys.js';
import type { Dial, NodeLink } from './node.js';
import { nodeUnavailable } from './refusals.js';

/** Longer than a node's own patience with its engine and a guest. */
const CALL_TIMEOUT_MS = 120_000;
/** A call to a node that has just gone silent fails within twice this. */
const LONGEST_KEEPALIVE_MS = 4000;

export function grpcDial(keepaliveMs: number, credentials: Credentials): Dial {
  return ({ nodeId, keyId, address, term }) => {
    const channel = new Channel({
      address,
      token: term,
      tls: { ...credentials, serverName: serverNameOf(keyId) },
      keepaliveMs: Math.min(keepaliveMs, LONGEST_KEEPALIVE_MS),
      timeoutMs: CALL_TIMEOUT_MS,
      unreachable: (details) => nodeUnavailable(nodeId, details),
    });
    return linkOver(channel);
  };
}

export function linkOver(channel: Pick<Channel, 'stub' | 'close'>): NodeLink {
  return {
    node: channel.stub(NodeServiceDefinition),
    processes: channel.stub(ProcessServiceDefinition),
    kernels: channel.stub(KernelServiceDefinition),
    files: channel.stub(FileServiceDefinition),
    inside: channel.stub(InsideServiceDefinition),
    moves: channel.stub(MoveServiceDefinition),
    history: channel.stub(HistoryServiceDefinition),
    saves: channel.stub(SaveServiceDefinition),
    close: () => channel.close(),
  };
}
