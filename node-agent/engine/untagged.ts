import { posix } from 'node:path';
import { Parser, type ReadEntry } from 'tar';
import { z } from 'zod';
import { CasuloError } from '../../shared/errors.js';
import { MIB } from '../../shared/units.js';
import type { Bytes } from './cargo.js';

const INDEX_BYTES = MIB;
const anything = z.unknown().optional();

/** The files from which Docker takes names for an image, and what each may hold. Docker reads keys in any case. */
const INDEXES = new Map<string, z.ZodType>([
  ['repositories', z.strictObject({})],
  [
    'manifest.json',
    z.array(
      z.strictObject({
        Config: anything,
        Layers: anything,
        LayerSources: anything,
        Parent: anything,
        RepoTags: z.tuple([]).nullish(),
      }),
    ),
  ],
  ['index.json', z.unknown().refine((index) => !/\.name"/.test(JSON.stringify(index)))],
]);

/** Passes on another node's image, and throws before any part that would give it a name, such as a size's. */
export async function* untagged(archive: Bytes): Bytes {
  let clean = true;
  const parser = new Parser({ strict: true, onReadEntry: (entry) => examine(entry, () => (clean = false)) });
  parser.on('error', () => (clean = false));
  for await (const data of archive) {
    parser.write(Buffer.from(data.buffer, data.byteOffset, data.byteLength));
    if (!clean) throw new CasuloError('MOVE_FAILED', 'The image that arrived is damaged, or carries a tag.');
    yield data;
  }
}

function examine(entry: ReadEntry, refuse: () => void): void {
  const schema = INDEXES.get(posix.basename(entry.path));
  if (schema && (entry.type !== 'File' || entry.size > INDEX_BYTES)) return refuse();
  const parts: Buffer[] = [];
  entry.on('data', (data) => schema && parts.push(data));
  entry.on('end', () => {
    try {
      schema?.parse(JSON.parse(Buffer.concat(parts).toString()));
    } catch {
      refuse();
    }
  });
}
