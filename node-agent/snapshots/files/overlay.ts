// A computer's files as it sees them: its disk's /upper over its image, merged by the rules of overlayfs.
import { constants } from 'node:fs';
import { type Attributes, attributesOf, ownAttributes } from './attributes.js';
import { type Contents, contentsOf, targetOf } from './contents.js';
import { damaged, Disk, type Inode, isFile, isFolder, ROOT_INODE, typeOf } from './disk.js';
import { isName, lookUp, namesIn } from './folders.js';
import { ImageAttributes } from './image-attributes.js';
import * as image from './image.js';

export interface Layers {
  /** The path of the disk's file. */
  disk: string;
  /** The image's root folder. */
  image: string;
}

/** `file` is the one whose mode, owner and size count. `lower` is the image's folder that shows through a folder. */
export type Entry =
  | { layer: 'image'; file: image.ImageFile; lower?: image.ImageFile }
  | { layer: 'disk'; file: Inode; lower?: image.ImageFile; name: string; parentLower?: image.ImageFile };

/** What a folder lists: for each name, its inode on the disk, or IN_IMAGE. Some may turn out to be deletions. */
export type Listing = Map<string, number>;
export const IN_IMAGE = 0;

/** How overlayfs marks that an image's file was deleted. */
export const isWhiteout = (file: { mode: number; device: number }): boolean =>
  typeOf(file) === constants.S_IFCHR && file.device === 0;

/** A disk that has never booted has none. */
export async function upperOf(disk: Disk): Promise<Inode | undefined> {
  const top = await disk.inode(ROOT_INODE);
  if (!isFolder(top)) throw damaged('its top is not a folder');
  const number = await lookUp(disk, top, 'upper');
  const upper = number === undefined ? undefined : await disk.inode(number);
  if (upper && !isFolder(upper)) throw damaged('/upper is not a folder');
  return upper;
}

export class Overlay {
  private readonly imageAttributes: ImageAttributes;

  static async open(layers: Layers, signal: AbortSignal): Promise<Overlay> {
    const disk = await Disk.open(layers.disk, signal);
    try {
      const [upper, lower] = await Promise.all([upperOf(disk), image.rootOf(layers.image)]);
      const root: Entry = upper
        ? { layer: 'disk', file: upper, lower, name: '' }
        : { layer: 'image', file: lower, lower };
      return new Overlay(disk, root);
    } catch (error) {
      await disk.close();
      throw error;
    }
  }

  private constructor(
    readonly disk: Disk,
    readonly root: Entry,
  ) {
    this.imageAttributes = new ImageAttributes(disk.signal);
  }

  close(): Promise<void> {
    this.imageAttributes.close();
    return this.disk.close();
  }

  /** Empty for anything but a folder. */
  async list(folder: Entry | undefined): Promise<Listing> {
    if (!folder || !isFolder(folder.file)) return new Map();
    const [listing, below] = await Promise.all([
      folder.layer === 'disk' ? namesIn(this.disk, folder.file) : new Map<string, number>(),
      folder.lower ? image.namesIn(folder.lower) : [],
    ]);
    for (const name of below) if (!listing.has(name)) listing.set(name, IN_IMAGE);
    return listing;
  }

  async find(folder: Entry | undefined, name: string): Promise<Entry | undefined> {
    if (!folder || !isFolder(folder.file)) return undefined;
    const number = folder.layer === 'disk' ? await lookUp(this.disk, folder.file, name) : undefined;
    return this.entry(folder, name, number ?? IN_IMAGE);
  }

  /** `listed` is what the folder's listing has for the name. */
  async entry(folder: Entry, name: string, listed: number): Promise<Entry | undefined> {
    if (listed === IN_IMAGE) {
      const file = await image.child(folder.lower, name);
      return file && !isWhiteout(file) ? { layer: 'image', file, lower: isFolder(file) ? file : undefined } : undefined;
    }
    const file = await this.disk.inode(listed);
    if (isWhiteout(file)) return undefined;
    if (!isFolder(file)) return { layer: 'disk', file, name, parentLower: folder.lower };
    const attributes = await attributesOf(this.disk, file);
    const opaque = attributes.get('trusted.overlay.opaque') === 'y';
    const lower = opaque ? undefined : await this.origin(attributes, folder.lower, name);
    return { layer: 'disk', file, name, lower: lower && isFolder(lower) ? lower : undefined };
  }

  async contents(entry: Entry): Promise<Contents> {
    if (entry.layer === 'image') return image.contentsOf(entry.file, entry.file.size);
    const attributes = await attributesOf(this.disk, entry.file);
    if (!attributes.has('trusted.overlay.metacopy')) return contentsOf(this.disk, entry.file);
    const origin = await this.origin(attributes, entry.parentLower, entry.name);
    if (!origin || !isFile(origin)) throw damaged('a file has its contents in the image, which lacks them');
    return image.contentsOf(origin, entry.file.size);
  }

  target(link: Entry): Promise<string> {
    return link.layer === 'image' ? image.targetOf(link.file) : targetOf(this.disk, link.file);
  }

  async attributes(entry: Entry): Promise<Attributes> {
    return ownAttributes(
      await (entry.layer === 'image'
        ? this.imageAttributes.of(image.hostPath(entry.file))
        : attributesOf(this.disk, entry.file)),
    );
  }

  /** What it was in the image. One that was renamed has a redirect: its old name, or its old path from the root. */
  private async origin(
    attributes: Attributes,
    parent: image.ImageFile | undefined,
    name: string,
  ): Promise<image.ImageFile | undefined> {
    const redirect = attributes.get('trusted.overlay.redirect') ?? name;
    const absolute = redirect.startsWith('/');
    const names = absolute ? redirect.slice(1).split('/') : [redirect];
    if (!names.every(isName)) throw damaged('a redirect is not a path in the image');
    let found = absolute ? this.root.lower : parent;
    for (const each of names) found = await image.child(found, each);
    return found;
  }
}
