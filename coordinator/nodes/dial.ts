import { FileServiceDefinition, ProcessServiceDefinition } from '../../shared/api.js';
import { InsideServiceDefinition, NodeServiceDefinition } from '../../shared/node-protocol.js';
import { Channel } from '../../shared/rpc/channel.js';
import type { Dial } from './node.js';
import { nodeUnavailable } from './nodes.js';

/** Longer than a node's own patience with its engine and a guest. */
const CALL_TIMEOUT_MS = 120_000;

export function grpcDial(keepaliveMs: number, ca: Buffer | undefined): Dial {
  return ({ nodeId, address, token, tls }) => {
    const options = { address, token, keepaliveMs, timeoutMs: CALL_TIMEOUT_MS, tls: tls ? { ca } : undefined };
    const channel = new Channel({ ...options, unreachable: (details) => nodeUnavailable(nodeId, details) });
    return {
      node: channel.stub(NodeServiceDefinition),
      processes: channel.stub(ProcessServiceDefinition),
      files: channel.stub(FileServiceDefinition),
      inside: channel.stub(InsideServiceDefinition),
      close: () => channel.close(),
    };
  };
}
