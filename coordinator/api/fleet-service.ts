import {
  Admission,
  ComputerState,
  type FleetServiceDefinition,
  type Node as NodeView,
  Recovery,
  TokenRole,
} from '../../shared/api.js';
import { inBatches } from '../../shared/batches.js';
import { toDate } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import { wouldLoseWork } from '../computers/absence.js';
import type { Computer } from '../computers/computer.js';
import type { Worker } from '../computers/worker.js';
import type { Core } from '../core.js';
import { NAME_BYTES } from '../credentials/tokens.js';
import type { Node } from '../nodes/node.js';
import { requireStore } from '../saves/object-store.js';
import { nodeView } from './node-view.js';
import { checkLifetime, checkText, pageById } from '../checks.js';
import type { Served } from './gate.js';

const JOIN_LIFETIME_MS = 3_600_000;

/** What a node agent or a gateway needs to know of the installation, beside a token. */
export interface JoinDetails {
  addresses: string[];
  caFingerprint: string;
}

export function fleetService(core: Core, joinDetails: JoinDetails): Served<FleetServiceDefinition> {
  const { nodes, tokens, registry, workers } = core;

  async function change(nodeId: string, step: (node: Node) => Promise<unknown>): Promise<{ node: NodeView }> {
    const node = nodes.named(checkText('node_id', nodeId));
    await step(node);
    return { node: nodeView(core, node) };
  }

  async function forEachOn(node: Node, job: (worker: Worker) => Promise<void>): Promise<void> {
    // A computer may move to another node while this waits for its worker.
    await inBatches([...registry.on(node)], (each) =>
      workers.run(each, async (worker) => each.node === node && job(worker)),
    );
  }

  return {
    async createJoinToken({ lifetime }, _, { actor }) {
      const lifetimeMs = checkLifetime(lifetime) ?? JOIN_LIFETIME_MS;
      const { row, secret } = await tokens.create({ name: 'join-command', role: TokenRole.JOIN, lifetimeMs }, actor);
      return { ...joinDetails, joinToken: secret, expireTime: toDate(row.expiresAt) };
    },

    async createGatewayToken({ name }, _, { actor }) {
      const wanted = { name: checkText('name', name || 'gateway', NAME_BYTES), role: TokenRole.GATEWAY };
      const { row, secret } = await tokens.create(wanted, actor);
      return { ...joinDetails, gatewayToken: secret, tokenId: row.id };
    },

    listGateways: () => ({ gateways: core.gateways.list() }),

    listNodes(request) {
      const ids = nodes.all().flatMap(({ row }) => (row.keyId && !row.removed ? row.id : []));
      const { items, nextPageToken } = pageById(ids, request, (id) => nodeView(core, nodes.get(id)));
      return { nodes: items, nextPageToken };
    },

    getNode: ({ nodeId }) => change(nodeId, () => Promise.resolve()),
    cordonNode: ({ nodeId }, _, { actor }) =>
      change(nodeId, (node) => nodes.setAdmission(node, Admission.CORDONED, { from: Admission.OPEN, actor })),
    uncordonNode: ({ nodeId }, _, { actor }) =>
      change(nodeId, (node) => nodes.setAdmission(node, Admission.OPEN, { actor })),
    drainNode: ({ nodeId }, _, { actor }) =>
      change(nodeId, async (node) => {
        core.drain.retryNow(registry.on(node));
        if (node.admission !== Admission.DRAINED) await nodes.setAdmission(node, Admission.DRAINING, { actor });
      }),
    revokeNode: ({ nodeId }, _, { actor }) => change(nodeId, (node) => nodes.shutOut(node, 'node.revoked', actor)),

    recoverNode({ nodeId, acceptLoss }, _, { actor }) {
      requireStore(workers.saver);
      return change(nodeId, (node) => nodes.allowRecovery(node, acceptLoss, actor));
    },

    async removeNode({ nodeId, discardComputers }, _, { actor }) {
      const node = nodes.named(checkText('node_id', nodeId), true);
      const live = (computers: Iterable<Computer>): Computer[] =>
        [...computers].filter(({ discarded, row }) => !discarded && !row.purpose);
      // Any sooner, its host may be cut off and still running them.
      const frozen = [Recovery.HELD, Recovery.OPEN].includes(nodes.recoveryOf(node));
      const isSafe = (each: Computer): boolean => !!workers.saver && frozen && !!each.row.saved && !wouldLoseWork(each);
      const requireEmpty = (): void => {
        const atStake = [...registry.on(node)].filter((each) => !isSafe(each));
        const count = live(atStake).length + node.load.total.arrivals;
        const named = atStake.reduce((sum, { checkpoints }) => sum + checkpoints.size, 0);
        const built = atStake.filter((each) => core.environments.isIrreplaceable(each)).length;
        if (discardComputers || node.row.removed || count + named + built === 0) return;
        const files = `${count} computers${named ? ` and ${named} named checkpoints` : ''}${built ? `, and the last good environment of ${built} agents` : ''}`;
        const what = workers.saver ? 'up what is not saved' : 'them up';
        const advice = `${node.row.lost ? 'Wait for it to come back' : 'Drain it first'}, or give ${what} with discard_computers (--discard-computers).`;
        throw new CasuloError('NODE_IN_USE', `The node ${nodeId} has the files of ${files}. ${advice}`);
      };
      requireEmpty();
      await nodes.setAdmission(node, Admission.CORDONED, { from: Admission.OPEN, actor });
      requireEmpty();
      const leaving = live(registry.on(node));
      // Discard before shutting the node out, so that it deletes the files if it still answers.
      await forEachOn(node, (worker) => {
        // A computer that is moving off this node is not discarded.
        if (worker.nodeAnswers) worker.awaitMove();
        return worker.disposal.giveUpNode();
      });
      await nodes.shutOut(node, 'node.removed', actor);
      await forEachOn(node, (worker) => worker.disposal.abandon());
      const archivedComputers = leaving.filter(({ row }) => row.state === ComputerState.ARCHIVED).length;
      return { discardedComputers: leaving.filter(({ discarded }) => discarded).length, archivedComputers };
    },
  };
}
