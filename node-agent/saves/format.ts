// The format of a save, version 1. What has been released must stay readable.
//
// A save is a run of bytes: a disk, or an image's archive. It is cut into blocks of `blockBytes`, the last one
// padded with zeros. A disk's blocks that are all zeros are left out.
//
//   NAME.m   The manifest, written last: a random nonce of 12 bytes, the root, and a tag of 16. The root is JSON,
//            compressed with Brotli, and encrypted with AES-256-GCM under the save's key, with NAME as associated data.
//   NAME.n   A pack, from NAME.0 on: blocks and pages one after the other, with nothing between them.
//
// The root lists pages, and page p lists the blocks from p × 1,024 on. So a small change rewrites a few pages and the
// root, and shares the rest with an earlier save, whose packs may be another computer's. RootJson and PageJson below
// give their fields. Each names a pack by its position in its own list of packs.
//
// Each block and page is compressed with Brotli, encrypted with AES-256-GCM under a random key of its own and a nonce of
// zeros, and followed by its tag. A block may be left uncompressed, and is then the only kind of full length. Only the
// manifest leads to those keys. So once it is deleted, nobody can read what no other save needs, even in a pack that stays.
import { z } from 'zod';
import { CasuloError } from '../../shared/errors.js';
import { KIB, MIB } from '../../shared/units.js';
import { diskBytesFor } from '../disks/ext4.js';

const VERSION = 1;
export const BLOCKS_PER_PAGE = 1024;
/** A change to a disk costs whole blocks, so those are small. An image never changes, and larger ones compress better. */
export const BLOCK_BYTES = { disk: 64 * KIB, image: MIB };
/** Before compression. A manifest of that size is enough for the largest disk, when it is full. */
export const MOST_BYTES = { page: MIB, manifest: 128 * MIB };

export type Kind = keyof typeof BLOCK_BYTES;

/** Where a block or a page is, and its key in base64. */
export interface Place {
  pack: string;
  offset: number;
  length: number;
  key: string;
}

export interface Block extends Place {
  number: number;
  /** The SHA-256 of its contents, in base64. An image's blocks have none. */
  hash: string;
}

export interface Page extends Place {
  number: number;
  blockCount: number;
  /** How many bytes its blocks take in each pack. */
  uses: Map<string, number>;
}

export interface Root {
  kind: Kind;
  size: number;
  /** The size of each pack that it needs. */
  packs: Map<string, number>;
  /** By number, in no order. */
  pages: Map<number, Page>;
}

const Count = z.int().nonnegative();
const Name = z.string().regex(/^[!-~]{1,512}$/);
const Base64Of32 = z.string().regex(/^[\w+/]{43}=$/);
/** Its number, then its pack, its offset and length there, and its key. */
const PLACED = [Count, Count, Count, Count.min(1).max(2 * MIB), Base64Of32] as const;

const RootJson = z.object({
  version: z.literal(VERSION),
  kind: z.enum(['disk', 'image']),
  size: Count.max(diskBytesFor(Infinity)),
  blockBytes: Count,
  /** Each with its size. */
  packs: z.array(z.tuple([Name, Count])),
  /** In order. Each ends with its count of blocks, and the packs that those are in, with the bytes that they take there. */
  pages: z.array(z.tuple([...PLACED, Count.max(BLOCKS_PER_PAGE), z.array(z.tuple([Count, Count]))])),
});

const PageJson = z.object({
  packs: z.array(Name).max(BLOCKS_PER_PAGE),
  /** In order. Each ends with its hash. */
  blocks: z.array(z.tuple([...PLACED, Base64Of32.or(z.literal(''))])).max(BLOCKS_PER_PAGE),
});

export const manifestOf = (name: string): string => `${name}.m`;
export const emptyRoot = (kind: Kind): Root => ({ kind, size: 0, packs: new Map(), pages: new Map() });
export const byNumber = (a: { number: number }, b: { number: number }): number => a.number - b.number;

/** How many bytes of each pack the save needs. */
export function liveBytesOf({ pages }: Pick<Root, 'pages'>): Map<string, number> {
  const live = new Map<string, number>();
  for (const { pack, length, uses } of pages.values())
    for (const [name, bytes] of [[pack, length] as const, ...uses]) live.set(name, (live.get(name) ?? 0) + bytes);
  return live;
}

export function encodeRoot({ kind, size, packs, pages }: Root): Buffer {
  const positionOf = positionsIn(packs.keys());
  const json: z.infer<typeof RootJson> = {
    version: VERSION,
    kind,
    size,
    blockBytes: BLOCK_BYTES[kind],
    packs: [...packs],
    pages: [...pages.values()].sort(byNumber).map(({ number, pack, offset, length, key, blockCount, uses }) => {
      const used = [...uses].map(([name, bytes]): [number, number] => [positionOf(name), bytes]);
      return [number, positionOf(pack), offset, length, key, blockCount, used];
    }),
  };
  return Buffer.from(JSON.stringify(json));
}

/** Another node wrote it, so nothing in it is taken on trust. `object` is where it came from. */
export function decodeRoot(data: Buffer, kind: Kind, object: string): Root {
  const json = parsed(data, object);
  const version = z.object({ version: z.int().gt(VERSION) }).safeParse(json).data?.version;
  if (version)
    throw new CasuloError('UNSUPPORTED', `The object ${object} is in format ${version}. Upgrade this node to read it.`);
  const root = RootJson.safeParse(json).data;
  if (root?.kind !== kind || root.blockBytes !== BLOCK_BYTES[kind])
    throw damaged(object, `does not describe a saved ${kind}`);

  const [packs, names] = [new Map(root.packs), root.packs.map(([name]) => name)];
  const pages = root.pages.map(([number, pack, offset, length, key, blockCount, used]): Page => {
    const uses = new Map(used.map(([position, bytes]) => [names[position] ?? '', bytes]));
    return { number, pack: names[pack] ?? '', offset, length, key, blockCount, uses };
  });
  const sound =
    isOrdered(pages, 0, root.size / root.blockBytes / BLOCKS_PER_PAGE) &&
    pages.every((page) => liesIn(packs, page) && !page.uses.has(''));
  if (!sound) throw damaged(object, 'lists pages that cannot be');
  return { kind, size: root.size, packs, pages: new Map(pages.map((page) => [page.number, page])) };
}

export function encodePage(blocks: Block[]): Buffer {
  const packs = [...new Set(blocks.map(({ pack }) => pack))];
  const positionOf = positionsIn(packs);
  const json: z.infer<typeof PageJson> = {
    packs,
    blocks: blocks.map(({ number, pack, offset, length, key, hash }) => {
      return [number, positionOf(pack), offset, length, key, hash];
    }),
  };
  return Buffer.from(JSON.stringify(json));
}

export function decodePage(data: Buffer, page: Page, root: Root): Block[] {
  const json = PageJson.safeParse(parsed(data, page.pack)).data;
  const blocks = json?.blocks.map(([number, pack, offset, length, key, hash]): Block => {
    return { number, pack: json.packs[pack] ?? '', offset, length, key, hash };
  });
  const first = page.number * BLOCKS_PER_PAGE;
  const sound =
    blocks?.length === page.blockCount &&
    isOrdered(blocks, first, Math.min(first + BLOCKS_PER_PAGE, root.size / BLOCK_BYTES[root.kind])) &&
    blocks.every((block) => page.uses.has(block.pack) && liesIn(root.packs, block)) &&
    blocks.every(({ hash }) => hash || root.kind === 'image');
  if (!sound) throw damaged(page.pack, 'lists blocks that cannot be');
  return blocks;
}

export function damaged(object: string, what: string): CasuloError {
  return new CasuloError('SAVE_DAMAGED', `Saved files cannot be read: the object ${object} ${what}.`);
}

function parsed(data: Buffer, object: string): unknown {
  try {
    return JSON.parse(data.toString());
  } catch {
    throw damaged(object, 'has an index that is not JSON');
  }
}

function positionsIn(names: Iterable<string>): (name: string) => number {
  const positions = new Map([...names].map((name, position) => [name, position]));
  return (name) => positions.get(name) ?? -1;
}

function isOrdered(items: { number: number }[], first: number, end: number): boolean {
  return items.every(({ number }, at) => number > (items[at - 1]?.number ?? first - 1) && number < end);
}

function liesIn(packs: Root['packs'], { pack, offset, length }: Place): boolean {
  return offset + length <= (packs.get(pack) ?? 0);
}
