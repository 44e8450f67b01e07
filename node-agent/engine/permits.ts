// Docker gives a container that it starts a new network namespace, which has no rules. So only the node agent may start one.
import { mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import type Docker from 'dockerode';
import { CasuloError, messageOf } from '../../shared/errors.js';

/** Docker shows this name to whoever else tries. */
const FOLDER = 'only-casulo-starts-computers';
const DEVICE = '/dev/null';

/**
 * A container's /dev/null comes from a link in the data folder, which exists only while the node agent starts it.
 * Docker starts nothing whose device is missing, whatever the computer has done to its own files. A missing mount
 * would do as much, but would also break `docker cp`.
 */
export class StartPermits {
  private readonly folder: string;

  /** Withdraws those that a killed node agent left. */
  constructor(dataDir: string) {
    this.folder = join(dataDir, FOLDER);
    rmSync(this.folder, { recursive: true, force: true });
    mkdirSync(this.folder);
  }

  deviceOf(computerId: string): Docker.DeviceMapping {
    return { PathOnHost: join(this.folder, computerId), PathInContainer: DEVICE, CgroupPermissions: 'rwm' };
  }

  async during(computerId: string, start: () => Promise<unknown>): Promise<void> {
    const permit = this.deviceOf(computerId).PathOnHost;
    try {
      rmSync(permit, { force: true });
      symlinkSync(DEVICE, permit);
    } catch (error) {
      throw new CasuloError('COMPUTER_FAILED', `The node agent cannot write to its data folder: ${messageOf(error)}`);
    }
    await start().finally(() => rmSync(permit, { force: true }));
  }
}
