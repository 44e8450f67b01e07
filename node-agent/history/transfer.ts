// A computer's history in a move: a message that lists it, and then its snapshots' blocks.
import { z } from 'zod';
import { CasuloError } from '../../shared/errors.js';
import { History } from '../../shared/node-protocol.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Host } from '../host.js';
import type { Journal } from '../journal.js';
import type { Bytes } from '../system/tools.js';
import type { Keeper } from './keeper.js';

const count = z.int().nonnegative();
const LIST = z.object({
  history: z.unknown().transform((json) => History.fromJSON(json)),
  cursor: z.object({ mark: count, keep: count.optional(), group: z.string() }).optional(),
});

/** Newest first, since the newest have most in common with the disk. */
const idsOf = ({ snapshots }: History): number[] => snapshots.map(({ id }) => id).reverse();

/** By key, the images that a computer's disk and its snapshots stand on. The disk's is first. */
export async function imagesOf(
  { transfers }: Host,
  { record, keeper }: { record: Journal['record']; keeper: Keeper },
): Promise<Map<string, string>> {
  const images = new Map<string, string>();
  for (const image of new Set([record.image ?? '', ...keeper.history.snapshots.map((each) => each.image)]))
    images.set(await transfers.imageKeyOf(image), image);
  return images;
}

export async function withImages(history: History, rename: (image: string) => Promise<string>): Promise<History> {
  const names = new Map<string, string>();
  for (const { image } of history.snapshots) if (!names.has(image)) names.set(image, await rename(image));
  return { ...history, snapshots: history.snapshots.map((each) => ({ ...each, image: names.get(each.image) ?? '' })) };
}

export async function* sendHistory(host: Host, { record }: Journal, keeper: Keeper, signal: AbortSignal): Bytes {
  await keeper.settled();
  const { cursor } = record;
  const history = await withImages(keeper.history, (image) => host.transfers.imageKeyOf(image));
  yield Buffer.from(JSON.stringify({ history, cursor }));
  yield* host.snapshots.send(record.id, idsOf(history), signal);
}

export async function receiveHistory(
  { transfers, snapshots }: Host,
  computerId: string,
  keeper: Keeper,
  { data, signal }: { data: Bytes; signal: AbortSignal },
): Promise<void> {
  const [first, blocks] = await firstAndRest(data);
  const { data: list } = LIST.safeParse(JSON.parse(Buffer.from(first ?? []).toString() || '0'));
  if (!list || !idsOf(list.history).every((id) => Number.isSafeInteger(id) && id > 0))
    throw new CasuloError('MOVE_FAILED', 'The list of checkpoints that arrived cannot be read.');
  const history = await withImages(list.history, (key) => transfers.expectDisk(computerId, key));
  await snapshots.receive(computerId, idsOf(history), blocks, signal);
  await keeper.adopt(history, list.cursor);
}
