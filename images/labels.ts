import type Docker from 'dockerode';
import type { Size } from '../shared/api.js';
import { SIZES } from '../shared/sizes.js';

export const IMAGE_REPOSITORY = 'casulo/computer';

export function imageOf(size: string): string {
  return `${IMAGE_REPOSITORY}:${size}`;
}

export interface SizeImage {
  size: Size;
  /** A hash of what it was built from. */
  inputs: string;
  /** The team's own base, or empty. */
  base: string;
}

export function labelsOf({ size, inputs, base }: SizeImage): Record<string, string> {
  return {
    'casulo.size': size.name,
    'casulo.cpus': String(size.cpus),
    'casulo.memory-bytes': String(size.memoryBytes),
    'casulo.inputs': inputs,
    'casulo.base': base,
  };
}

/** The sizes that the engine has an image for, smallest first. */
export async function listSizeImages(docker: Docker): Promise<(SizeImage & { id: string })[]> {
  const images = await docker.listImages({ filters: { reference: [IMAGE_REPOSITORY] } });
  return SIZES.flatMap(({ name }) => {
    const { Id: id = '', Labels: labels } = images.find((image) => image.RepoTags?.includes(imageOf(name))) ?? {};
    const size = { name, cpus: Number(labels?.['casulo.cpus']), memoryBytes: Number(labels?.['casulo.memory-bytes']) };
    if (!(size.cpus > 0 && size.memoryBytes > 0)) return [];
    return { id, size, inputs: labels?.['casulo.inputs'] ?? '', base: labels?.['casulo.base'] ?? '' };
  });
}
