// Whether an object store can be used. Each check says what worked, or throws what did not.
import { randomBytes } from 'node:crypto';
import { present } from '../client/api.js';
import type { Casulo } from '../client/index.js';
import { type BucketSettings, openBucket } from '../coordinator/bucket/open.js';
import type { StoreCheck } from '../shared/api.js';
import { SetupError } from '../shared/errors.js';
import { counted, printable } from './output.js';

export const NO_STORE = "There is no object store, so a computer's files are only on its host. See --object-store.";

export const checkerOf = ({ nodeId }: StoreCheck): string => (nodeId ? `node ${nodeId}` : 'the coordinator');

/** From the coordinator and each node that answers. Undefined if the installation has no store. */
export async function checkFromFleet({ api }: Casulo): Promise<string | undefined> {
  const { store, checks } = await api.store.getStore({ check: true });
  const { url, problem: leftOut } = present(store);
  if (!url && leftOut) throw new SetupError(leftOut);
  if (!url) return undefined;
  const [first, ...others] = checks.filter(({ problem }) => problem);
  if (!first) return `${printable(url)} works from the coordinator and ${counted(checks.length - 1, 'node')}`;
  const more =
    others.length > 0 ? ` It fails from ${counted(others.length, 'more node')}: see "casulo store --check".` : '';
  throw new SetupError(`From ${checkerOf(first)}: ${printable(first.problem)}${more}`);
}

/** With this process's credentials, and every permission that a coordinator needs. */
export async function checkFromHere(settings: BucketSettings): Promise<string> {
  const bucket = await openBucket(settings);
  const [name, data] = [`doctor.${randomBytes(6).toString('hex')}`, randomBytes(32)];
  try {
    await bucket.put(name, data);
    const read = await bucket.get(name).finally(() => bucket.delete([name]));
    if (!read?.equals(data)) throw new SetupError(`${bucket.url} did not return what was written to it.`);
    await bucket.list(name)[Symbol.asyncIterator]().next();
    return `${bucket.url} can be written, read, listed and deleted from here`;
  } finally {
    bucket.close();
  }
}
