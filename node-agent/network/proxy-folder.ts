// One boot's folder, in memory, through which its proxy is given its settings.
import {
  chmodSync,
  chownSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  renameSync,
  rmSync,
  statfsSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { SetupError } from '../../shared/errors.js';
import { read } from '../cgroups/files.js';
import { readJson, RUN_FOLDER } from '../system/files.js';
import type { Readings } from './counters.js';
import { PROXY_ID, type ProxyFiles, type ProxyPorts } from './proxy-protocol.js';

const TMPFS = 0x01021994;
/** They hold credentials, which must reach no disk. Not every host has /run in memory. */
export const proxyFolders = (): string =>
  statfsSync('/run').type === TMPFS ? join(RUN_FOLDER, 'proxies') : '/dev/shm/casulo-proxies';

interface Files extends ProxyFiles {
  /** The process that keeps the proxy's sockets, and starts it when they are used. */
  listener: { pid: number; ports: ProxyPorts };
  /** So that a node agent that restarts counts nothing twice. */
  readings: Readings;
}

export class ProxyFolder {
  readonly path: string;

  /** `pid` is that of the container's first process. */
  constructor(
    computerId: string,
    readonly pid: number,
  ) {
    this.path = join(proxyFolders(), `${computerId}.${pid}`);
  }

  /** Whatever the umask, the proxy can read it, and nobody else but root. */
  make(): void {
    makeFolders();
    if (mkdirSync(this.path, { recursive: true, mode: 0o700 })) shareWithProxy(this.path, 0o750);
  }

  read<Name extends keyof Files>(name: Name): Files[Name] | undefined {
    return readJson(join(this.path, name));
  }

  /** Throws if the folder has gone with its boot. */
  write<Name extends keyof Files>(name: Name, contents: Files[Name]): void {
    const draft = join(this.path, 'draft');
    writeFileSync(draft, JSON.stringify(contents), { mode: 0o600 });
    shareWithProxy(draft, 0o640);
    renameSync(draft, join(this.path, name));
  }

  /** Undefined unless its listener runs. */
  ports(): ProxyPorts | undefined {
    const { pid, ports } = this.read('listener') ?? {};
    return pid && read(`/proc/${pid}/cmdline`).includes(`\0${this.path}\0`) ? ports : undefined;
  }

  remove(): void {
    rmSync(this.path, { recursive: true, force: true });
  }
}

export function shareWithProxy(path: string, mode: number): void {
  chownSync(path, 0, PROXY_ID);
  chmodSync(path, mode);
}

/** Anyone can make a folder in /dev/shm. */
function makeFolders(): string {
  const folders = proxyFolders();
  mkdirSync(folders, { recursive: true, mode: 0o711 });
  const found = lstatSync(folders);
  if (!found.isDirectory() || found.uid !== 0) throw new SetupError(`${folders} is not a folder of root's. Delete it.`);
  chmodSync(folders, 0o711);
  return folders;
}

/** A listener removes its folder when its container ends, unless it was killed first. */
export function removeLeftFolders(): void {
  const folders = makeFolders();
  for (const name of readdirSync(folders))
    if (!existsSync(`/proc/${name.split('.').at(-1)}`)) rmSync(join(folders, name), { recursive: true, force: true });
}
