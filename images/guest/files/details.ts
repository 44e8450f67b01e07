import { readFile } from 'node:fs/promises';
import { nameToBytes } from '../../../shared/file-names.js';
import { type FileInfo, FileType } from '../../../shared/generated/casulo/v1/file.js';
import { attributesOf } from './attributes.js';
import { describe, realPath } from './entries.js';
import { unlessOutOfReach } from './errors.js';

/** With the longest paths and attributes, a message stays under the size limit. */
export const DETAILED_PER_MESSAGE = 32;

/** Returns a function that adds a file's details, with owners' names as they are now. */
export async function detailer(): Promise<(file: FileInfo) => Promise<FileInfo>> {
  const [users, groups] = await Promise.all([namesById('/etc/passwd'), namesById('/etc/group')]);
  return async function detailed(file): Promise<FileInfo> {
    const isLink = file.type === FileType.LINK;
    const target = isLink ? await realPath(file.path).then(describe).catch(unlessOutOfReach) : undefined;
    const details = {
      owner: users.get(file.uid) ?? String(file.uid),
      group: groups.get(file.gid) ?? String(file.gid),
      attributes: isLink ? {} : await attributesOf(nameToBytes(file.path)),
      target: target && target.type !== FileType.LINK ? await detailed(target) : undefined,
    };
    return { ...file, details };
  };
}

/** Of several names for an id, the first counts. Commands can edit or remove these files. */
async function namesById(path: string): Promise<Map<number, string>> {
  const text = await readFile(path, 'utf8').catch(() => '');
  const lines = [...text.matchAll(/^([^:\n]{1,256}):[^:\n]*:(\d+):/gm)].reverse();
  return new Map(lines.map(([, name = '', id]) => [Number(id), name]));
}
