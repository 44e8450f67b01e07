// Where things are in the object store. Everything of an installation is below its id.
//
//   store                        says whose store this is
//   computers/ID/SAVE-N.m        the manifest of snapshot N, as that save wrote it, and SAVE-N.0 and on its packs
//   computers/ID/record.NUMBER   the computer's rows, for when the database is lost
//   images/KEY/SAVE.m            likewise for an image
//   images/KEY/SAVE.whole-N      says that it was saved as N objects, and with -private that it has a computer's files
//   checks/                      what a check writes, for a moment
import { randomBytes } from 'node:crypto';
import { posix } from 'node:path';

export const MANIFEST = '.m';
const RECORD = 'record.';

export const folderOf = (name: string): string => posix.dirname(name);
export const leafOf = (name: string): string => posix.basename(name);

export class Layout {
  readonly marker: string;
  readonly computers: string;
  readonly checks: string;
  private readonly images: string;

  constructor(installationId: string) {
    this.marker = `${installationId}/store`;
    this.computers = `${installationId}/computers`;
    this.images = `${installationId}/images`;
    this.checks = `${installationId}/checks`;
  }

  computer(id: string): string {
    return `${this.computers}/${id}`;
  }

  record(computerId: string, number: number): string {
    return `${this.computer(computerId)}/${RECORD}${number}`;
  }

  image(key: string): string {
    return `${this.images}/${key}`;
  }

  isImage(folder: string): boolean {
    return folderOf(folder) === this.images;
  }
}

/** No two saves write an object of the same name, so none can overwrite another's. */
export const newSaveIn = (folder: string): string => `${folder}/${randomBytes(8).toString('hex')}`;

/** The save that wrote an object, a snapshot or an image. */
export const saveOf = (name: string): string => `${folderOf(name)}/${leafOf(name).split(/[-.]/)[0]}`;

/** Undefined for any other object. */
export function recordNumberOf(name: string): number | undefined {
  const digits = leafOf(name).startsWith(RECORD) ? leafOf(name).slice(RECORD.length) : '';
  return /^\d+$/.test(digits) ? Number(digits) : undefined;
}

export interface WholeImage {
  name: string;
  objects: string[];
  private: boolean;
}

export const wholeMark = (save: string, count: number, isPrivate: boolean): string =>
  `${save}.whole-${count}${isPrivate ? '-private' : ''}`;

/** Of the objects in an image's folder, a save that was finished and has lost none. */
export function wholeImageIn(names: string[]): WholeImage | undefined {
  for (const mark of names.toSorted()) {
    const [, count, isPrivate] = /\.whole-(\d+)(-private)?$/.exec(mark) ?? [];
    const objects = count ? names.filter((name) => saveOf(name) === saveOf(mark)) : [];
    if (count && objects.length > Number(count)) return { name: saveOf(mark), objects, private: !!isPrivate };
  }
  return undefined;
}
