// Writes a save's packs, and then its manifest.
import { createHash } from 'node:crypto';
import type { Saved } from '../../shared/node-protocol.js';
import { MIB } from '../../shared/units.js';
import { type Encrypted, encryptManifest, encryptPage } from './encryption.js';
import { type Block, encodePage, encodeRoot, liveBytesOf, manifestOf } from './format.js';
import type { Page, Place, Root } from './format.js';
import type { Objects } from './objects.js';
import type { Written } from './saves.js';

const PACK_BYTES = 8 * MIB;
const UPLOADS_AT_ONCE = 3;

/** One call at a time. */
export class Writer {
  private pack: Buffer = Buffer.allocUnsafe(PACK_BYTES);
  private filled = 0;
  private md5 = createHash('md5');
  private count = 0;
  /** Each gives its buffer back, for another pack. */
  private readonly uploads: Promise<Buffer>[] = [];

  /** It adds its packs and pages to the root. */
  constructor(
    private readonly objects: Objects,
    private readonly to: Saved,
    private readonly root: Root,
  ) {}

  async add({ parts, key }: Encrypted): Promise<Place> {
    const length = parts.reduce((sum, part) => sum + part.length, 0);
    if (this.filled + length > PACK_BYTES) await this.send();
    const place = { pack: this.packName(), offset: this.filled, length, key };
    for (const part of parts) {
      this.filled += part.copy(this.pack, this.filled);
      this.md5.update(part);
    }
    return place;
  }

  /** The blocks are in order. */
  async setPage(number: number, blocks: Block[]): Promise<void> {
    if (blocks.length === 0) return void this.root.pages.delete(number);
    const uses: Page['uses'] = new Map();
    for (const { pack, length } of blocks) uses.set(pack, (uses.get(pack) ?? 0) + length);
    const place = await this.add(await encryptPage(encodePage(blocks)));
    this.root.pages.set(number, { ...place, number, blockCount: blocks.length, uses });
  }

  /** All that was added can then be read from the store. */
  async flush(): Promise<void> {
    if (this.filled > 0) await this.send();
    await Promise.all(this.uploads.splice(0));
  }

  async finish(): Promise<Written> {
    const { objects, root, to } = this;
    await this.flush();
    const live = liveBytesOf(root);
    const packs = new Map([...root.packs].filter(([name]) => live.has(name)));
    await objects.put(manifestOf(to.name), await encryptManifest(encodeRoot({ ...root, packs }), to));
    return { objects: [...packs.keys(), manifestOf(to.name)], sentBytes: objects.sentBytes };
  }

  private packName(): string {
    return `${this.to.name}.${this.count}`;
  }

  private async send(): Promise<void> {
    const spare = this.uploads.length >= UPLOADS_AT_ONCE ? await this.uploads.shift() : undefined;
    const { pack, filled, md5 } = this;
    const upload = this.objects.put(this.packName(), pack.subarray(0, filled), md5.digest('base64')).then(() => pack);
    // It is thrown in its turn.
    upload.catch(() => undefined);
    this.uploads.push(upload);
    this.root.packs.set(this.packName(), this.filled);
    [this.pack, this.filled, this.md5] = [spare ?? Buffer.allocUnsafe(PACK_BYTES), 0, createHash('md5')];
    this.count++;
  }
}
