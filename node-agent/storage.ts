// Puts together the pool, the images and the disks.
import type Docker from 'dockerode';
import { ComputerState } from '../shared/api.js';
import { SetupError } from '../shared/errors.js';
import { lockFolder } from '../shared/folder-lock.js';
import type { Log } from '../shared/log.js';
import type { Teardown } from '../shared/teardown.js';
import type { StoredRecord } from './computers/record.js';
import { DockerImages } from './disks/docker-images.js';
import { ImageStore } from './disks/image-store.js';
import { PoolDisks } from './disks/pool-disks.js';
import { PoolTransfers } from './disks/pool-transfers.js';
import type { Host } from './host.js';
import { checkVolume } from './pool/checks.js';
import { Pool, type PoolSettings } from './pool/pool.js';
import { prepareStarts } from './runtime/starts.js';
import { PoolSaves } from './saves/pool-saves.js';
import { PoolSnapshots } from './snapshots/pool-snapshots.js';
import type { Identity, NodeStore } from './store.js';

export interface StorageSettings extends PoolSettings {
  imageDir: string;
}

export async function openPool(
  settings: StorageSettings,
  store: NodeStore,
  log: Log,
  teardown: Teardown,
): Promise<Pool> {
  prepareStarts();
  if (settings.poolDir) {
    await checkVolume(settings.poolDir);
    teardown.add(lockFolder(settings.poolDir, 'pool', '--pool-dir'));
  }
  const pool = new Pool(settings, log);
  teardown.add(() => pool.close());
  const whole = [ComputerState.RUNNING, ComputerState.HIBERNATED, ComputerState.STOPPED];
  const holdsDisks = store.computers<StoredRecord>().some(({ image, state }) => image && whole.includes(state));
  await pool.open(holdsDisks ? store.identity().poolId : undefined);
  return pool;
}

/** The node is whoever owns the disks in its pool, even if its database has been lost. */
export function identityFor(pool: Pool, store: NodeStore, log: Log): Identity {
  const [own, owner] = [store.identity(), pool.ownedBy<Identity>()];
  if (!owner || owner.nodeId === own.nodeId) return own;
  if (store.computers().length > 0 || (own.installationId && own.installationId !== owner.installationId)) {
    throw new SetupError(
      `The pool holds the disks of node ${owner.nodeId}, of installation ${owner.installationId}, and this is node ${own.nodeId}. Give each node its own --pool-dir.`,
    );
  }
  log.warn({ nodeId: owner.nodeId }, "the node's database was lost; taking its identity from its pool");
  store.saveIdentity(owner);
  return owner;
}

export async function claimPool(pool: Pool, store: NodeStore, identity: Identity): Promise<void> {
  await pool.claim(identity);
  identity.poolId = pool.id;
  store.saveIdentity(identity);
}

/** The signal ends the unpacking of images. */
export function disksOn(
  pool: Pool,
  { imageDir, diskReserveBytes }: StorageSettings,
  { nodeId, docker, log, signal }: { nodeId: string; docker: Docker; log: Log; signal: AbortSignal },
): Pick<Host, 'disks' | 'transfers' | 'snapshots' | 'saves'> {
  const store = new ImageStore(imageDir, diskReserveBytes);
  const parts = { nodeId, pool, store, images: new DockerImages(docker, store, signal), docker, log };
  const [transfers, snapshots] = [new PoolTransfers(parts), new PoolSnapshots(parts)];
  return { disks: new PoolDisks(parts), transfers, snapshots, saves: new PoolSaves(parts, snapshots, transfers) };
}
