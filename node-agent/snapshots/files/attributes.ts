// The extended attributes of a disk's inode.
import { damaged, type Disk, type Inode } from './disk.js';

const MAGIC = 0xea020000;
const OLD_INODE_BYTES = 128;
const BLOCK_HEADER_BYTES = 32;
const ENTRY_BYTES = 16;
const PREFIXES: Record<number, string> = {
  1: 'user.',
  2: 'system.posix_acl_access',
  3: 'system.posix_acl_default',
  4: 'trusted.',
  6: 'security.',
  7: 'system.',
};

/** Values have a character for each byte, as names do. */
export type Attributes = Map<string, string>;

export async function attributesOf(disk: Disk, { bytes }: Inode): Promise<Attributes> {
  const attributes: Attributes = new Map();
  const spare = bytes.subarray(OLD_INODE_BYTES + bytes.readUInt16LE(OLD_INODE_BYTES));
  if (spare.length >= 4 && spare.readUInt32LE(0) === MAGIC) addEntries(attributes, spare.subarray(4), 0);
  const number = bytes.readUInt32LE(0x68) + bytes.readUInt16LE(0x76) * 2 ** 32;
  if (number) {
    const block = await disk.block(number);
    if (block.readUInt32LE(0) !== MAGIC) throw damaged("a file's attributes are broken");
    addEntries(attributes, block, BLOCK_HEADER_BYTES);
  }
  return attributes;
}

function addEntries(attributes: Attributes, area: Buffer, first: number): void {
  for (let at = first; at + 4 <= area.length && area.readUInt32LE(at) !== 0;) {
    const nameEnd = at + ENTRY_BYTES + area.readUInt8(at);
    if (nameEnd > area.length) throw damaged("a file's attributes are broken");
    const [kind, start, length] = [area.readUInt8(at + 1), area.readUInt16LE(at + 2), area.readUInt32LE(at + 8)];
    if (length > 0 && start + length > area.length) throw damaged("a file's attributes are broken");
    const name = (PREFIXES[kind] ?? `${kind}.`) + area.toString('latin1', at + ENTRY_BYTES, nameEnd);
    attributes.set(name, area.toString('latin1', start, start + length));
    at = Math.ceil(nameEnd / 4) * 4;
  }
}

/** Leaves out those that overlayfs keeps for itself, and the host's label. */
export function ownAttributes(attributes: Attributes): Attributes {
  return new Map(
    [...attributes].filter(([name]) => !name.startsWith('trusted.overlay.') && name !== 'security.selinux'),
  );
}
