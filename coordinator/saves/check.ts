// Has the coordinator, and each node that answers, write an object and read it back.
import { randomBytes } from 'node:crypto';
import type { StoreCheck } from '../../shared/api.js';
import { inBatches } from '../../shared/batches.js';
import { messageOf } from '../../shared/errors.js';
import type { Context } from '../context.js';
import type { Node } from '../nodes/node.js';
import type { Nodes } from '../nodes/nodes.js';
import { runJob } from './jobs.js';
import { newSaveIn } from './layout.js';
import { notSeen, type ObjectStore } from './object-store.js';

export async function checkStore(
  { clock }: Context,
  objects: ObjectStore,
  nodes: Nodes,
  signal: AbortSignal,
): Promise<StoreCheck[]> {
  const { bucket, layout } = objects;

  async function check(nodeId: string, write: (name: string) => Promise<unknown>): Promise<StoreCheck> {
    const name = newSaveIn(layout.checks);
    try {
      await write(name);
      const seen = (await objects.list(layout.checks)).filter((each) => each.startsWith(name));
      await bucket.delete(seen);
      return { nodeId, problem: seen.length > 0 ? '' : notSeen(bucket.url).message };
    } catch (error) {
      return { nodeId, problem: messageOf(error) };
    }
  }

  const own = await check('', async (name) => {
    await objects.probe();
    objects.requireWorking();
    const data = randomBytes(64);
    await bucket.put(name, data);
    if (!(await bucket.get(name))?.equals(data)) throw new Error('What was read back is not what was written.');
  });
  if (own.problem) return [own];
  const ofNode = (node: Node): Promise<StoreCheck> =>
    check(node.id, async (name) => {
      if (!node.capacity.saves) throw new Error('It runs a node agent from before saving. Upgrade it.');
      await runJob(clock, bucket, await nodes.reach(node), {
        content: { $case: 'check', value: name },
        writes: name,
        signal,
      });
    });
  return [
    own,
    ...(await inBatches(
      nodes.all().filter((node) => nodes.answering(node)),
      ofNode,
    )),
  ];
}
