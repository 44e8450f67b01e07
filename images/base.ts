import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type Docker from 'dockerode';
import { errnoOf, messageOf, SetupError } from '../shared/errors.js';
import { followEngine, type Progress } from './progress.js';

const BOOTSTRAPPED = 'casulo/base';
/** As in Debian's slim image: dpkg does not flush each file, and leaves out manuals and translations. */
const DPKG_OPTIONS = [
  'force-unsafe-io',
  ...['doc', 'info', 'locale', 'man'].map((folder) => `path-exclude=/usr/share/${folder}/*`),
  'path-include=/usr/share/doc/*/copyright',
  // Packages make links in these.
  'path-include=/usr/share/man/man[1-9]',
].map((option) => `--dpkgopt=${option}`);

export function imageId(docker: Docker, name: string): Promise<string | undefined> {
  return docker
    .getImage(name)
    .inspect()
    .then(
      (image) => image.Id,
      () => undefined,
    );
}

/** Makes sure that the engine has a team's own base. */
export async function ownBase(docker: Docker, name: string, progress: Progress): Promise<void> {
  if (await imageId(docker, name)) return;
  await pull(docker, name, progress).catch((error: unknown) => {
    throw new SetupError(`The engine does not have the base image ${name}, and cannot pull it: ${messageOf(error)}`);
  });
}

/** Debian's own image, or one bootstrapped from Debian's packages where no registry can be reached. */
export async function debianBase(
  docker: Docker,
  release: string,
  scratch: string,
  progress: Progress,
): Promise<string> {
  const [official, bootstrapped] = [`debian:${release}-slim`, `${BOOTSTRAPPED}:${release}`];
  for (const name of [official, bootstrapped]) if (await imageId(docker, name)) return name;
  try {
    await pull(docker, official, progress);
    return official;
  } catch (error) {
    progress.detail(messageOf(error));
  }
  progress.step(`It cannot be pulled, so bootstrapping Debian ${release} with mmdebstrap`);
  const archive = join(scratch, 'base.tar');
  await bootstrap(release, archive, progress);
  await followEngine(await docker.importImage(archive, { repo: BOOTSTRAPPED, tag: release }), progress);
  return bootstrapped;
}

export async function pull(docker: Docker, name: string, progress: Progress): Promise<void> {
  progress.step(`Pulling ${name}`);
  // Without a tag the engine would pull every tag there is.
  await followEngine(await docker.pull(/[:@][^/]*$/.test(name) ? name : `${name}:latest`), progress);
}

async function bootstrap(release: string, archive: string, progress: Progress): Promise<void> {
  const args = ['--variant=apt', ...DPKG_OPTIONS, release, archive];
  const child = spawn('mmdebstrap', args, { stdio: ['ignore', 'ignore', 'pipe'] });
  let lastLine = '';
  createInterface({ input: child.stderr }).on('line', (line) => progress.detail((lastLine = line)));
  const [code] = (await once(child, 'close').catch((error: unknown) => {
    if (errnoOf(error) !== 'ENOENT') throw error;
    throw new SetupError('No base image can be pulled. Run "apt-get install mmdebstrap" to make one, or give --base.');
  })) as [number];
  if (code !== 0) throw new SetupError(`mmdebstrap could not make a base image: ${lastLine}`);
}
