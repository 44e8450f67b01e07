// Computers' containers that no node agent knows, as when a data folder was deleted.
import { dirname } from 'node:path';
import type Docker from 'dockerode';
import type { Clock } from '../../shared/clock.js';
import { GUEST_MOUNT } from '../../shared/guest-protocol.js';
import type { Log } from '../../shared/log.js';
import { computerIdsIn } from '../store.js';
import { ask } from './calls.js';
import { DATA_DIR_LABEL, nameOf } from './container.js';
import type { Engine } from './engine.js';

const LOOK_AGAIN_MS = 5000;

export interface Orphan {
  name: string;
  computerId: string;
  installationId: string;
  nodeId: string;
  /** That of the node agent that made it. */
  dataDir: string;
  running: boolean;
  /** Version 0.1 made it, so its computer's files are in it. */
  holdsFiles: boolean;
  createTime: Date;
}

/** A container names the data folder that it was made from. It is an orphan if that has no record of it. */
export async function findOrphans(docker: Docker, among: (each: Orphan) => boolean = () => true): Promise<Orphan[]> {
  const candidates = (await listComputers(docker)).filter(among);
  const folders = new Set(candidates.map(({ dataDir }) => dataDir));
  const recorded = new Map([...folders].map((dataDir) => [dataDir, computerIdsIn(dataDir)]));
  const unknown = new Set(
    candidates.flatMap(({ name, computerId, dataDir }) => (recorded.get(dataDir)?.has(computerId) ? [] : name)),
  );
  // A record comes before its container and goes after it, so one that was being discarded is gone by now.
  return unknown.size > 0 ? (await listComputers(docker)).filter(({ name }) => unknown.has(name)) : [];
}

async function listComputers(docker: Docker): Promise<Orphan[]> {
  const containers = await ask(docker.listContainers({ all: true, filters: { label: ['casulo.computer'] } }));
  return containers.flatMap(({ Names, Labels, Mounts, State, Created }) => {
    const computerId = Labels['casulo.computer'] ?? '';
    const guestFolder = Mounts.find(({ Destination }) => Destination === GUEST_MOUNT)?.Source;
    const dataDir = Labels[DATA_DIR_LABEL] ?? (guestFolder && dirname(guestFolder));
    // One that was renamed, or made from a commit of a computer, is its operator's own.
    if (!dataDir || !Names.includes(`/${nameOf(computerId)}`)) return [];
    return {
      name: nameOf(computerId),
      computerId,
      installationId: Labels['casulo.installation'] ?? '',
      nodeId: Labels['casulo.node'] ?? '',
      dataDir,
      holdsFiles: !(DATA_DIR_LABEL in Labels),
      running: State === 'running' || State === 'paused',
      createTime: new Date(Created * 1000),
    };
  });
}

/**
 * Counts the orphans of a node's data folder or installation, until an operator has removed them. It stops those of
 * its own folder, which nobody else can have while it holds that folder's lock, and deletes no files.
 */
export class OrphanWatch {
  private readonly stopping = new AbortController();
  count = 0;

  constructor(
    private readonly docker: Docker,
    private readonly node: { engine: Engine; clock: Clock; log: Log; dataDir: string; installationId: string },
  ) {}

  /** Resolves after the first look. */
  async start(): Promise<void> {
    const { signal } = this.stopping;
    let again = await this.look();
    void (async () => {
      while (again) {
        await this.node.clock.sleep(LOOK_AGAIN_MS, signal);
        again = !signal.aborted && (await this.look());
      }
    })();
  }

  stop(): void {
    this.stopping.abort();
  }

  /** Returns whether there is reason to look again. */
  private async look(): Promise<boolean> {
    const { engine, log, dataDir, installationId } = this.node;
    try {
      const found = await findOrphans(
        this.docker,
        (each) => each.dataDir === dataDir || each.installationId === installationId,
      );
      const disposable = found.filter((each) => each.dataDir === dataDir && !each.holdsFiles);
      await Promise.all(disposable.map(({ computerId }) => engine.remove(computerId)));
      const orphans = found.filter((each) => !disposable.includes(each));
      if (orphans.length > this.count) {
        const containers = orphans.map(({ name }) => name);
        log.warn({ containers }, 'no node agent knows these containers; see "casulo orphans ls"');
      }
      this.count = orphans.length;
      const toStop = orphans.filter((each) => each.running && each.dataDir === dataDir);
      await Promise.all(toStop.map(({ computerId }) => engine.kill(computerId)));
      return orphans.length > 0;
    } catch (error) {
      if (!this.stopping.signal.aborted) log.warn({ err: error }, 'orphaned containers could not be checked');
      return true;
    }
  }
}
