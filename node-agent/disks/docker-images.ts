// From Docker's images to their files in the store.
import { lstatSync } from 'node:fs';
import { chmod, mkdir, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import type Docker from 'dockerode';
import { listSizeImages } from '../../images/labels.js';
import { CasuloError } from '../../shared/errors.js';
import { GUEST_MOUNT, SOCKET_FOLDER } from '../../shared/guest-protocol.js';
import { SIZES } from '../../shared/sizes.js';
import { sha256 } from '../../shared/tokens.js';
import { ask, askUnless, NOT_FOUND } from '../engine/calls.js';
import { HOSTNAME } from '../engine/container.js';
import { writeTo } from '../system/tools.js';
import type { ImageStore, StoredImage } from './image-store.js';
import { EXTRACT, mapOwners, TAR } from './layer.js';

const EXPORT_TIMEOUT_MS = 30 * 60_000;
/** With these there already, a start writes nothing to a disk, which may be full. */
const MOUNT_POINTS = ['/dev', '/proc', '/sys', `/${SOCKET_FOLDER}`, GUEST_MOUNT];
/** Docker would mount these. Here they are plain files, which a computer can edit and keep. */
const ETC = {
  hostname: `${HOSTNAME}\n`,
  hosts: `127.0.0.1\tlocalhost\n127.0.1.1\t${HOSTNAME}\n::1\tlocalhost ip6-localhost ip6-loopback\nff02::1\tip6-allnodes\nff02::2\tip6-allrouters\n`,
  'resolv.conf': '',
};

/** In an image that has a computer's own files. It is under a mount point, where the computer does not see it. */
export const FLATTENED = `${SOCKET_FOLDER}/flattened`;

interface Described {
  name: string;
  env: string[];
}

export class DockerImages {
  private readonly described = new Map<string, Described>();
  private readonly unpacking = new Map<string, Promise<void>>();

  constructor(
    private readonly docker: Docker,
    private readonly store: ImageStore,
    private readonly signal?: AbortSignal,
  ) {}

  /** Each size's image: the engine's, or the last that was unpacked if the engine has none. The engine's has its id. */
  async list(): Promise<(StoredImage & { id?: string })[]> {
    const engines = [];
    for (const image of await ask(listSizeImages(this.docker))) {
      const name = (await this.describe(image.id))?.name;
      if (name) engines.push({ ...image, name });
    }
    const all = [...engines, ...this.store.current()];
    return SIZES.flatMap(({ name }) => all.find(({ size }) => size.name === name) ?? []);
  }

  /** Unpacks those that need it, and makes them the ones that outlast a prune. */
  async keep(images: (StoredImage & { id?: string })[]): Promise<void> {
    for (const { id, name } of images) if (id && !this.store.has(name)) await this.unpack(id);
    if (images.length > 0)
      await this.store.setCurrent(images.map(({ size, inputs, base, name }) => ({ size, inputs, base, name })));
  }

  async exists(id: string): Promise<boolean> {
    return !!(await askUnless([NOT_FOUND], this.docker.getImage(id).inspect()));
  }

  /** Returns its name in the store. */
  async unpack(id: string): Promise<string> {
    const image = await this.describe(id);
    if (!image) throw new CasuloError('UNAVAILABLE', "The node's image has just been deleted. Try again.");
    const { name, env } = image;
    const fill = async (folder: string): Promise<void> => {
      const container = this.docker.getContainer(`casulo-unpacking-${sha256(folder).slice(0, 16)}`);
      const remove = (): Promise<unknown> => askUnless([NOT_FOUND], container.remove({ v: true }));
      await remove();
      await ask(this.docker.createContainer({ name: container.id, Image: id, Cmd: ['none'] }));
      await this.export(container, env, folder).finally(remove);
    };
    const unpacking =
      this.unpacking.get(name) ?? this.store.add(name, fill, this.signal).finally(() => this.unpacking.delete(name));
    this.unpacking.set(name, unpacking);
    await unpacking;
    return name;
  }

  /** For a container whose own changes cannot be told from its image's files: all its files become an image. Returns that one's name. */
  async unpackContainer({ Id, State, Config }: Docker.ContainerInspectInfo): Promise<string> {
    const name = sha256(`${Id} ${State.FinishedAt}`).slice(0, 32);
    const fill = async (folder: string): Promise<void> => {
      await this.export(this.docker.getContainer(Id), Config.Env, folder);
      const mark = join(folder, 'root', FLATTENED);
      if (lstatSync(dirname(mark)).isDirectory()) await mkdir(mark, { recursive: true });
    };
    await this.store.add(name, fill, this.signal);
    return name;
  }

  private async export(container: Docker.Container, env: string[], folder: string): Promise<void> {
    const { signal } = this;
    const root = join(folder, 'root');
    await makeOpenFolder(root);
    const archive = (await ask(container.export(), EXPORT_TIMEOUT_MS)) as Readable;
    const options = { cwd: root, signal };
    await writeTo([...TAR, ...EXTRACT], options, this.store.withinReserve(archive)).finally(() => archive.destroy());
    await mapOwners(root, signal);
    // A link in the image must not lead these writes to the host.
    const isFolder = (path: string): boolean => !!lstatSync(join(root, path), { throwIfNoEntry: false })?.isDirectory();
    for (const path of ['/opt', ...MOUNT_POINTS])
      if (isFolder(dirname(path)) && !lstatSync(join(root, path), { throwIfNoEntry: false }))
        await makeOpenFolder(join(root, path));
    for (const [name, text] of isFolder('/etc') ? Object.entries(ETC) : []) {
      await rm(join(root, 'etc', name), { force: true });
      await writeFile(join(root, 'etc', name), text);
      await chmod(join(root, 'etc', name), 0o644);
    }
    await writeFile(join(folder, 'env'), JSON.stringify(env));
  }

  /** Image ids differ between Docker's two image stores, and between the sizes. Layers' hashes do not. */
  private async describe(id: string): Promise<Described | undefined> {
    if (this.described.has(id)) return this.described.get(id);
    const found = await askUnless([NOT_FOUND], this.docker.getImage(id).inspect());
    if (!found) return undefined;
    const env = (found.Config.Env as string[] | null) ?? [];
    const described = { name: sha256(JSON.stringify([found.RootFS.Layers, env])).slice(0, 32), env };
    this.described.set(id, described);
    return described;
  }
}

/** Whatever the umask. */
async function makeOpenFolder(path: string): Promise<void> {
  await mkdir(path);
  await chmod(path, 0o755);
}
