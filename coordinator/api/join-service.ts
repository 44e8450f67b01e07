import type { JoinServiceDefinition } from '../../shared/node-protocol.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { invalid } from '../checks.js';
import type { Core } from '../core.js';
import type { Authority } from '../credentials/authority.js';
import { keyIdOf, NODE_ID, readKey, serverNameOf } from '../credentials/node-keys.js';
import { actorOf } from '../credentials/tokens.js';

export function joinService({ context, nodes, tokens }: Core, authority: Authority): Handlers<JoinServiceDefinition> {
  return {
    async join({ nodeId, publicKey }, _, tokenId) {
      if (!NODE_ID.test(nodeId)) throw invalid('node_id must be "n" and 12 hex digits.');
      const key = readKey(publicKey);
      const keyId = keyIdOf(key);
      const token = tokens.find(tokenId);
      await nodes.enrol(nodeId, keyId, token?.createdAt ?? 0, token && actorOf(token));
      const certificate = await authority.issue(
        nodeId,
        serverNameOf(keyId),
        key.export({ type: 'spki', format: 'der' }),
      );
      return { certificate, installationId: context.store.installationId };
    },
  };
}
