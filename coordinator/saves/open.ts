import { within } from '../../shared/clock.js';
import { messageOf, SetupError } from '../../shared/errors.js';
import { newSecret } from '../../shared/tokens.js';
import type { Bucket } from '../bucket/bucket.js';
import type { Context } from '../context.js';
import { RESTORED } from '../store/tables.js';
import { Keys } from './keys.js';
import type { Comparison } from './marker.js';
import { ObjectStore } from './object-store.js';
import { Rebuild } from './rebuild.js';

/** A store that is away delays a start or a takeover by no more than this. */
const PATIENCE_MS = 2000;

/** Before the database is read, since that may have to catch up with the store first. */
export async function openObjectStore(context: Context, bucket: Bucket | undefined): Promise<ObjectStore | undefined> {
  const { store, clock } = context;
  // Made even with no store, so that a backup from before one was added still has its key.
  const keys = new Keys(await store.secret('object-store-key', newSecret));
  const restored = await store.value<boolean>(RESTORED);
  if (!bucket) return undefined;
  const objects = new ObjectStore(store, bucket, keys);
  let comparison: Comparison;
  try {
    comparison = await (restored ? objects.marker.compare() : within(clock, PATIENCE_MS, objects.marker.compare()));
  } catch (error) {
    if (!restored) return objects;
    throw new SetupError(
      `The database was restored from a backup, so the object store must be read before anything else. ${messageOf(error)}`,
    );
  }
  const { found, ahead, other } = comparison;
  if (!(restored || ahead || other)) return objects;
  const rebuild = new Rebuild(context, objects, await store.load());
  if (other) await rebuild.forgetSaves();
  if (found) await rebuild.readRecords(!other);
  await objects.marker.adopt(found);
  await store.setValue(RESTORED, false);
  return objects;
}
