// Looks for secrets' values in all that a computer has written.
import { CHUNK_BYTES, LIMITS } from '../../../shared/limits.js';
import { BLOCK_BYTES } from '../../pool/layout.js';
import { attributesOf, ownAttributes } from './attributes.js';
import { contentsOf, targetOf } from './contents.js';
import { damaged, Disk, type Inode, isFile, isFolder, isLink } from './disk.js';
import { namesIn, toApi } from './folders.js';
import { isWhiteout, upperOf } from './overlay.js';

const FILES_AT_ONCE = 16;

interface Place {
  path: string;
  name: string;
  inode: number;
}

/** `name` is the secret's. `path` is the computer's, and has the value in it if that is where it was found. */
export async function findSecret(
  disk: string,
  secrets: Record<string, string>,
  signal?: AbortSignal,
): Promise<{ name: string; path: string } | undefined> {
  const values = Object.entries(secrets)
    .map(([name, value]) => ({ name, bytes: Buffer.from(value) }))
    .filter(({ bytes }) => bytes.length >= LIMITS.setup.leastSecretBytes);
  if (values.length === 0) return undefined;
  const opened = await Disk.open(disk, signal);
  try {
    return await new Search(opened, values).run();
  } finally {
    await opened.close();
  }
}

class Search {
  private readonly waiting: Place[] = [];
  /** The folders, and the files that have several names. */
  private readonly seen = new Set<number>();
  private readonly longest: number;
  private bytesRead = 0;

  constructor(
    private readonly disk: Disk,
    private readonly values: { name: string; bytes: Buffer }[],
  ) {
    this.longest = Math.max(...values.map(({ bytes }) => bytes.length));
  }

  async run(): Promise<{ name: string; path: string } | undefined> {
    const upper = await upperOf(this.disk);
    if (upper) this.waiting.push({ path: '', name: '', inode: upper.number });
    while (this.waiting.length > 0) {
      const places = this.waiting.splice(-FILES_AT_ONCE);
      const found = await Promise.all(places.map((place) => this.at(place)));
      for (const [at, { path }] of places.entries()) {
        const name = found[at];
        if (name !== undefined) return { name, path: toApi(path || '/') };
      }
    }
    return undefined;
  }

  private async at(place: Place): Promise<string | undefined> {
    const inode = await this.disk.inode(place.inode);
    // Its name is the image's.
    if (isWhiteout(inode)) return undefined;
    const texts = [place.name];
    const first = !this.seen.has(inode.number);
    if (isFolder(inode) || inode.links > 1) this.seen.add(inode.number);
    if (first) {
      texts.push(...[...ownAttributes(await attributesOf(this.disk, inode))].flat());
      if (isLink(inode)) texts.push(await targetOf(this.disk, inode));
      if (isFolder(inode)) {
        for (const [name, number] of await namesIn(this.disk, inode))
          this.waiting.push({ path: `${place.path}/${name}`, name, inode: number });
      }
    }
    const found = this.among(Buffer.from(texts.join('\0'), 'latin1'));
    return found ?? (first && isFile(inode) ? this.inContents(inode) : undefined);
  }

  private async inContents(file: Inode): Promise<string | undefined> {
    const contents = contentsOf(this.disk, file);
    let carried: Buffer | undefined;
    for (let offset = 0; offset < file.size;) {
      const { position, length: runLength } = await contents.runAt(offset);
      const length = position === undefined ? runLength : Math.min(runLength, CHUNK_BYTES);
      offset += length;
      if (position === undefined) {
        // A variable's value has no NUL, so none crosses a hole.
        carried = undefined;
        continue;
      }
      if ((this.bytesRead += length) > this.disk.blocks * BLOCK_BYTES) throw damaged('its files hold more than it can');
      const data = await contents.read(position, length);
      const bytes = carried ? Buffer.concat([carried, data]) : data;
      const found = this.among(bytes);
      if (found !== undefined) return found;
      carried = bytes.subarray(1 - this.longest);
    }
    return undefined;
  }

  private among(bytes: Buffer): string | undefined {
    return this.values.find((value) => bytes.includes(value.bytes))?.name;
  }
}
