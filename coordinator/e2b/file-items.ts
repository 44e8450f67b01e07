// A file as E2B describes it.
import { posix } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { timestampFromDate } from '@bufbuild/protobuf/wkt';
import { type FileInfo, FileType } from '../../shared/api.js';
import { type Item, ItemSchema, ItemType } from '../../shared/generated/e2b/filesystem_pb.js';

/** A file's metadata is its extended attributes whose names begin with this. */
export const METADATA = 'user.e2b.';

const TYPES: Partial<Record<FileType, ItemType>> = {
  [FileType.FOLDER]: ItemType.FILE_TYPE_DIRECTORY,
  [FileType.LINK]: ItemType.FILE_TYPE_SYMLINK,
};
const LETTERS: Partial<Record<FileType, string>> = { [FileType.FOLDER]: 'd', [FileType.LINK]: 'L' };

export function itemOf(file: FileInfo): Item {
  const { name, path, type, mode, modifyTime, details } = file;
  const real = details?.target ?? file;
  const isSymlink = type === FileType.LINK;
  const metadata = Object.entries(real.details?.attributes ?? {}).filter(([key]) => key.startsWith(METADATA));
  return create(ItemSchema, {
    name,
    path,
    // The SDKs leave an unknown type out of a listing, so a special file counts as a file.
    type: TYPES[real.type] ?? ItemType.FILE_TYPE_FILE,
    size: BigInt(file.sizeBytes),
    mode: real.mode & 0o777,
    permissions:
      (LETTERS[type] ?? '-') + 'rwxrwxrwx'.replace(/./g, (may, at: number) => (mode & (0o400 >> at) ? may : '-')),
    owner: details?.owner,
    group: details?.group,
    modifiedTime:
      modifyTime && modifyTime.getUTCFullYear() >= 1 && modifyTime.getUTCFullYear() <= 9999
        ? timestampFromDate(modifyTime)
        : undefined,
    symlinkTarget: isSymlink ? (details?.target?.path ?? posix.resolve(path, '..', file.linkTarget)) : undefined,
    metadata: Object.fromEntries(metadata.map(([key, value]) => [key.slice(METADATA.length), value])),
    isSymlink,
  });
}

/** About what it takes in an answer. */
export function bytesOf({ name, path, owner, group, symlinkTarget, metadata }: Item): number {
  const FIELD_NAMES_AND_NUMBERS = 200;
  return FIELD_NAMES_AND_NUMBERS + JSON.stringify([name, path, owner, group, symlinkTarget, metadata]).length;
}
