import type Docker from 'dockerode';
import { messageOf, SetupError } from '../shared/errors.js';
import { SIZES } from '../shared/sizes.js';
import { pull } from './base.js';
import { IMAGE_REPOSITORY } from './labels.js';
import type { Progress } from './progress.js';

/** Takes the eight images from a repository to which a team pushed its own build, with the sizes as tags. */
export async function pullImages(docker: Docker, repository: string, progress: Progress): Promise<void> {
  if (/[:@][^/]*$/.test(repository)) throw new SetupError(`Give ${repository} without its tag: each size is one.`);
  for (const { name: size } of SIZES) {
    const name = `${repository}:${size}`;
    await pull(docker, name, progress).catch((error: unknown) => {
      throw new SetupError(`Cannot pull ${name}: ${messageOf(error)}`);
    });
    const { Config } = await docker.getImage(name).inspect();
    if (Config.Labels?.['casulo.size'] !== size)
      throw new SetupError(`${name} is not what "casulo images build" makes for that size.`);
  }
  // Only now, so that a failure leaves the host with the set that it had.
  for (const { name: tag } of SIZES) await docker.getImage(`${repository}:${tag}`).tag({ repo: IMAGE_REPOSITORY, tag });
}
