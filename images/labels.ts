import type { Size } from '../shared/api.js';
import { SIZES } from '../shared/sizes.js';

export const IMAGE_REPOSITORY = 'casulo/computer';

export function imageOf(size: string): string {
  return `${IMAGE_REPOSITORY}:${size}`;
}

export interface ListedImage {
  RepoTags?: string[] | undefined;
  Labels?: Record<string, string> | null;
}

export interface SizeImage {
  size: Size;
  /** A hash of what it was built from. */
  inputs: string;
  /** The team's own base, or empty. */
  base: string;
}

/** Picks Casulo's images out of an engine's list, smallest first. The Dockerfile sets the labels. */
export function sizeImages(images: ListedImage[]): SizeImage[] {
  return SIZES.flatMap(({ name }) => {
    const labels = images.find((image) => image.RepoTags?.includes(imageOf(name)))?.Labels;
    const size = { name, cpus: Number(labels?.['casulo.cpus']), memoryBytes: Number(labels?.['casulo.memory-bytes']) };
    if (!(size.cpus > 0 && size.memoryBytes > 0)) return [];
    return { size, inputs: labels?.['casulo.inputs'] ?? '', base: labels?.['casulo.base'] ?? '' };
  });
}
