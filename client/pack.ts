// The tar library reads and writes names as text, which loses those that are not UTF-8. So it makes only the headers here.
import { createReadStream } from 'node:fs';
import { lstat, readdir, readlink, stat } from 'node:fs/promises';
import { Header, type HeaderData } from 'tar';
import { CasuloError, quoted } from '../shared/errors.js';
import { nameFromBytes, showName } from '../shared/file-names.js';
import { CHUNK_BYTES } from '../shared/limits.js';

const BLOCK_BYTES = 512;
const SLASH = Buffer.from('/');

/** What a folder holds, but for special files, as an archive for GNU tar. */
export async function* pack(root: Buffer): AsyncGenerator<Buffer> {
  // Each piece is a call of its own, so small files share one.
  let pieces: Buffer[] = [];
  let bytes = 0;
  for await (const piece of entries(root, Buffer.from('.'), new Map())) {
    if (bytes + piece.length > CHUNK_BYTES) {
      yield Buffer.concat(pieces);
      [pieces, bytes] = [[], 0];
    }
    pieces.push(piece);
    bytes += piece.length;
  }
  yield Buffer.concat([...pieces, Buffer.alloc(2 * BLOCK_BYTES)]);
}

/** `firstNames` has the files with several names that are in the archive already. */
async function* entries(root: Buffer, name: Buffer, firstNames: Map<string, Buffer>): AsyncGenerator<Buffer> {
  const path = Buffer.concat([root, SLASH, name]);
  const found = await (name.length === 1 ? stat : lstat)(path, { bigint: true });
  const kept = { mode: Number(found.mode) & 0o7777, mtime: found.mtime };
  if (found.isDirectory()) {
    yield head({ ...kept, type: 'Directory' }, name);
    for (const child of await readdir(path, 'buffer'))
      yield* entries(root, Buffer.concat([name, SLASH, child]), firstNames);
  } else if (found.isSymbolicLink()) {
    yield head({ ...kept, type: 'SymbolicLink' }, name, await readlink(path, 'buffer'));
  } else if (found.isFile()) {
    const inode = `${found.dev} ${found.ino}`;
    const firstName = firstNames.get(inode);
    if (firstName) return void (yield head({ ...kept, type: 'Link' }, name, firstName));
    if (found.nlink > 1) firstNames.set(inode, name);
    const size = Number(found.size);
    yield head({ ...kept, type: 'File', size }, name);
    if (size > 0) yield* content(path, size);
  }
}

async function* content(path: Buffer, size: number): AsyncGenerator<Buffer> {
  const file = createReadStream(path, { end: size - 1, highWaterMark: Math.min(size, CHUNK_BYTES) });
  yield* file;
  if (file.bytesRead < size)
    throw new CasuloError('FILE_FAILED', `${quoted(showName(nameFromBytes(path)))} shrank as it was copied.`);
  yield padding(size);
}

/** GNU's entries for long names hold any bytes, and take the place of the header's own. */
function head(fields: HeaderData, name: Buffer, target?: Buffer): Buffer {
  const long = (type: HeaderData['type'], bytes: Buffer): Buffer[] => [
    header({ type, size: bytes.length + 1 }),
    bytes,
    Buffer.of(0),
    padding(bytes.length + 1),
  ];
  return Buffer.concat([
    ...(target ? long('NextFileHasLongLinkpath', target) : []),
    ...long('NextFileHasLongPath', name),
    header(fields),
  ]);
}

function header(fields: HeaderData): Buffer {
  const block = Buffer.alloc(BLOCK_BYTES);
  new Header({ path: 'entry', mode: 0, uid: 0, gid: 0, size: 0, mtime: new Date(0), ...fields }).encode(block);
  return block;
}

function padding(bytes: number): Buffer {
  return Buffer.alloc((BLOCK_BYTES - (bytes % BLOCK_BYTES)) % BLOCK_BYTES);
}
