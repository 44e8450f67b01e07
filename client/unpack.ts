// The tar library reads and writes names as text, which loses those that are not UTF-8. So it only parses here.
// The archive is the computer's word, and nothing in it may reach outside the folder.
import { type FileHandle, link, lstat, lutimes, mkdir, open, symlink, unlink } from 'node:fs/promises';
import { posix, sep } from 'node:path';
import { Parser, type ReadEntry } from 'tar';
import { CasuloError, errnoOf } from '../shared/errors.js';
import { nameFromBytes, nameToBytes } from '../shared/file-names.js';
import { LIMITS } from '../shared/limits.js';
import { MIB } from '../shared/units.js';

/** The percent sign comes first. The parser ends a name at a newline, and on Windows takes a backslash for a slash. */
const ENCODED = [0x25, 0x0a, 0x5c, ...Array.from({ length: 0x80 }, (_, at) => 0x80 + at)];
const RULES = ENCODED.map((byte) => byte.toString(16).padStart(2, '0')).map((hex) => `s/[\\x${hex}]/%${hex}/g`);
/** Makes an archive of the working folder, with names percent-encoded. */
export const ARCHIVE_COMMAND = `LC_ALL=C tar --create --format=pax --transform=$'${RULES.join(';')}' .`;

/** Returns the entries that were left out. */
export async function unpack(archive: AsyncIterable<Buffer>, root: string): Promise<string[]> {
  const target = new Target(root);
  try {
    for await (const piece of parse(archive)) {
      if (piece === 'end') await target.finishFile();
      else if (Buffer.isBuffer(piece)) await target.append(piece);
      else await target.add(piece);
    }
    await target.finish();
  } finally {
    await target.close();
  }
  return target.skipped;
}

/** Each entry, then its data, then its end. */
async function* parse(archive: AsyncIterable<Buffer>): AsyncGenerator<ReadEntry | Buffer | 'end'> {
  const pieces: (ReadEntry | Buffer | 'end')[] = [];
  const state: { failure?: Error; ended?: true } = {};
  const parser = new Parser({ strict: true })
    .on('error', (error: Error) => (state.failure ??= error))
    .on('eof', () => (state.ended = true))
    // The entry after such a header would be made under a shortened name.
    .on('ignoredEntry', ({ meta }: ReadEntry) => meta && (state.failure ??= tooLong()))
    .on('entry', (entry: ReadEntry) => {
      // With it, each 512 bytes of the archive could cost a whole target's work and memory.
      if (entry.globalExtended?.linkpath) state.failure ??= new Error('the archive gives one target for all its links');
      pieces.push(entry);
      entry.on('end', () => pieces.push('end')).on('data', (data) => pieces.push(data));
    });
  let first = true;
  for await (const data of archive) {
    // The parser would inflate a compressed one without bound.
    if (first && data[0] !== '.'.charCodeAt(0)) throw new Error('tar gave no plain archive');
    first = false;
    if (!state.ended) parser.write(data);
    if (state.failure) throw state.failure;
    yield* pieces.splice(0);
  }
  if (!state.ended) throw new Error('the archive ended early');
}

function tooLong(): Error {
  return new Error(`a path or a link's target in it is over the limit of ${LIMITS.pathBytes} bytes`);
}

function decodeName(encoded: string): string | undefined {
  if (encoded.length > LIMITS.pathBytes * '%ff'.length) throw tooLong();
  const parts = encoded.split(/%([\da-f]{2})/).map((part, at) => Buffer.from(part, at % 2 ? 'hex' : 'utf8'));
  const bytes = Buffer.concat(parts);
  if (bytes.length > LIMITS.pathBytes) throw tooLong();
  const name = nameFromBytes(bytes);
  return bytes.includes(0) || (sep === '\\' && /[\\:]/.test(name)) ? undefined : name;
}

/** Paths here are relative to the root, as "./a/b". Links are made last, so nothing is written through one. */
class Target {
  readonly skipped: string[] = [];
  /** Those of the archive, with their times. Each is a real folder below the root, and stays one. */
  private readonly folders = new Map<string, Date | undefined>([['.', undefined]]);
  private readonly links: { path: string; target: string; mtime: Date | undefined }[] = [];
  private file?: { handle: FileHandle; path: string; mtime: Date | undefined };
  private readonly kept = { entries: 0, nameBytes: 0 };

  constructor(private readonly root: string) {}

  async add({ type, mtime, mode = 0o644, ...entry }: ReadEntry): Promise<void> {
    const path = decodeName(entry.path)?.replace(/\/$/, '');
    const target = decodeName(entry.linkpath ?? '');
    if (path === '.') return;
    if (path === undefined || !this.holds(path)) return this.skip(path ?? entry.path);
    // Root on this machine would otherwise make a set-uid program of the computer's choosing.
    const permissions = mode & 0o777;
    if (type === 'Directory') {
      if (!this.folders.has(path)) this.count(path);
      if (!(await lstat(this.at(path)).catch(unlessMissing))?.isDirectory())
        await this.make(path, (at) => mkdir(at, permissions | 0o700));
      this.folders.set(path, mtime);
    } else if (type === 'File') {
      this.file = { handle: await this.make(path, (at) => open(at, 'wx', permissions)), path, mtime };
    } else if (type === 'SymbolicLink' && target) {
      this.count(path, target);
      this.links.push({ path, target, mtime });
    } else if (type === 'Link' && target && (await this.isFile(target))) {
      await this.make(path, (at) => link(this.at(target), at));
    } else this.skip(path);
  }

  async append(data: Buffer): Promise<void> {
    await this.file?.handle.appendFile(data);
  }

  async finishFile(): Promise<void> {
    if (this.file) await this.setTime(this.file.path, this.file.mtime);
    await this.close();
  }

  async close(): Promise<void> {
    await this.file?.handle.close();
    this.file = undefined;
  }

  async finish(): Promise<void> {
    for (const { path, target, mtime } of this.links) {
      if (this.staysInside(posix.dirname(path), target)) {
        await this.make(path, (at) => symlink(nameToBytes(target), at));
        await this.setTime(path, mtime);
      } else this.skipped.push(path);
    }
    for (const [path, mtime] of this.folders) await this.setTime(path, mtime);
  }

  private skip(path: string): void {
    this.count(path);
    // A copy, since a slice of a header would keep all of that in memory.
    this.skipped.push(Buffer.from(path).toString());
  }

  /** For each entry that stays in memory until the end. */
  private count(path: string, target = ''): void {
    const { entries, nameBytes } = LIMITS.copiedOut;
    this.kept.nameBytes += Buffer.byteLength(path) + Buffer.byteLength(target);
    if (++this.kept.entries <= entries && this.kept.nameBytes <= nameBytes) return;
    throw new CasuloError(
      'LIMIT_EXCEEDED',
      `The folder was not copied whole: it has over ${entries} folders, links and special files, or over ${nameBytes / MIB} MiB of their names. Copy it in parts.`,
    );
  }

  private holds(path: string): boolean {
    const slash = path.lastIndexOf('/');
    return slash > 0 && this.folders.has(path.slice(0, slash)) && !['', '.', '..'].includes(path.slice(slash + 1));
  }

  private async isFile(path: string): Promise<boolean> {
    return this.holds(path) && !!(await lstat(this.at(path)).catch(unlessMissing))?.isFile();
  }

  /** Where ".." leads is known only from a real folder: after another link, it could be anywhere. */
  private staysInside(folder: string, target: string): boolean {
    let at = folder;
    for (const part of target.split('/')) {
      if (part === '..' && (at === '.' || !this.folders.has(at))) return false;
      if (part === '..') at = posix.dirname(at);
      else if (part && part !== '.') at += `/${part}`;
    }
    return !target.startsWith('/');
  }

  /** Replaces what is there, unless that is a folder. */
  private async make<T>(path: string, create: (at: Buffer) => Promise<T>): Promise<T> {
    try {
      return await create(this.at(path));
    } catch (error) {
      if (errnoOf(error) !== 'EEXIST') throw error;
      await unlink(this.at(path));
      return create(this.at(path));
    }
  }

  private async setTime(path: string, mtime: Date | undefined): Promise<void> {
    if (!mtime) return;
    // A folder that was there may be another user's, who alone can set its time.
    await lutimes(this.at(path), new Date(), mtime).catch((error: unknown) => {
      if (errnoOf(error) !== 'EPERM') throw error;
    });
  }

  private at(path: string): Buffer {
    return nameToBytes(this.root + path.slice(1));
  }
}

function unlessMissing(error: unknown): undefined {
  if (errnoOf(error) !== 'ENOENT') throw error;
  return undefined;
}
