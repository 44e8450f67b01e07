import { randomBytes } from 'node:crypto';
import { Cause, ComputerState } from '../../shared/api.js';
import { hasReason } from '../../shared/errors.js';
import { savedPin } from '../../shared/history.js';
import type { NodeLink } from '../nodes/node.js';
import { hasPin, onlyNamed } from '../saves/shelf.js';
import type { Copy, Hidden } from '../store/rows.js';
import type { Change } from './change.js';
import type { Computer } from './computer.js';
import type { Fleet, Holders } from './fleet.js';
import { type Choice, withInheritance } from './inheritance.js';
import type { Maker } from './maker.js';

const WITH_FILES = [ComputerState.RUNNING, ComputerState.HIBERNATED, ComputerState.STOPPED];

/** Makes the hidden computers that hold named checkpoints. The caller has the worker of the computer that they are from. */
export class CheckpointHolders implements Holders {
  constructor(
    private readonly fleet: Fleet,
    private readonly maker: Maker,
  ) {}

  /** One commit gives them their new holder, so until then the discarded computer is not erased. */
  rehouse(computer: Computer): Promise<Computer> {
    const pins = [...computer.checkpoints.keys()];
    const named: Choice = (shelf) => onlyNamed(shelf, pins);
    return withInheritance(this.fleet, computer, named, (inherit) =>
      this.maker.copyHidden({ computer }, holderFor(computer), pins, (holder) =>
        holder.change((change) => (inherit(change), takeOver(change, computer, pins))),
      ),
    );
  }

  async rehouseSaved(computer: Computer): Promise<Computer | undefined> {
    const pins = [...computer.checkpoints.keys()].filter((pin) => hasPin(computer.row.saved, pin));
    if (pins.length === 0) return undefined;
    const named: Choice = (shelf) => onlyNamed(shelf, pins);
    return this.maker.copySaved(computer, named, holderFor(computer), (change) => takeOver(change, computer, pins));
  }

  async rescue(computer: Computer, { nodeId, copyId, stranded }: Copy): Promise<void> {
    const { nodes, context } = this.fleet;
    const { id: computerId, tenant, agentId, conversationId, purpose } = computer.row;
    const name = ['unsaved', computerId, ...(copyId ? [copyId] : [])].join('-');
    const requestId = `rescue ${copyId}`;
    const earlier = await context.store.checkpointsNamed(tenant, name);
    if (purpose || earlier.some((row) => row.requestId === requestId)) return;
    const node = nodes.get(nodeId);
    const link = await nodes.reach(node);
    const { report } = await link.node.inspect({ computerId });
    if (report?.copyId !== copyId || !WITH_FILES.includes(report.state)) return;
    await link.moves.seal({ computerId, order: nodes.nextOrder() });
    // This gives one from version 0.1 a disk.
    if (!stranded?.savedName)
      await link.moves.nameImage({ computerId, order: nodes.nextOrder() }, { timeoutMs: Infinity });
    await this.maker.copyHidden({ computer, node }, holderFor(computer), [], async (holder) => {
      const [id, holderId] = [`k${randomBytes(8).toString('hex')}`, holder.computer.row.id];
      await holder.history.pin(id);
      if (!(await differs(link, { computerId, savedName: stranded?.savedName }, { computerId: holderId, pin: id })))
        return holder.discard(Cause.REQUESTED);
      // A caller may have taken the name.
      const free = this.fleet.registry.checkpoint(tenant, name) ? `${name}-${id}` : name;
      const row = {
        id,
        name: free,
        requestId,
        tenant,
        agentId,
        conversationId,
        computerId,
        holderId,
        bytes: computer.row.diskBytes,
      };
      await holder.change((change) =>
        change.addCheckpoint({ ...row, position: context.store.nextPosition(), createdAt: change.at }),
      );
    });
  }
}

const holderFor = ({ row }: Computer): Hidden => ({
  purpose: 'checkpoints',
  tenant: row.tenant,
  agentId: row.agentId,
});

function takeOver(change: Change, from: Computer, pins: string[]): void {
  for (const row of from.checkpoints.values())
    if (pins.includes(row.id)) change.addCheckpoint({ ...row, holderId: change.computer.id });
}

/** Whether any file differs from what was saved. In doubt, it does. */
async function differs(
  { history }: NodeLink,
  { computerId, savedName }: { computerId: string; savedName?: string },
  after: { computerId: string; pin: string },
): Promise<boolean> {
  if (!savedName) return true;
  try {
    const before = { computerId, pin: savedPin(savedName) };
    return (await history.compare({ before, after, folder: '/', limit: 1 })).changes.length > 0;
  } catch (error) {
    if (hasReason(error, 'NODE_UNAVAILABLE')) throw error;
    return true;
  }
}
