// Reads a file of a snapshot, with the answers and the refusals that the guest's ReadFile would have given.
import { resolve } from 'node:path';
import { CasuloError, quoted } from '../../../shared/errors.js';
import { CHUNK_BYTES } from '../../../shared/limits.js';
import type { Bytes } from '../../system/tools.js';
import { bytesOf } from './contents.js';
import { isFile, isFolder, isLink } from './disk.js';
import { fromApi } from './folders.js';
import { type Entry, type Layers, Overlay } from './overlay.js';

/** As in Linux. */
const MOST_LINKS = 40;
const NAME_BYTES = 255;

export async function* readFile(
  layers: Layers,
  { path, offset, length = Infinity }: { path: string; offset: number; length?: number },
  signal: AbortSignal,
): Bytes {
  const overlay = await Overlay.open(layers, signal);
  try {
    const entry = await fileAt(overlay, resolve('/', path));
    const contents = await overlay.contents(entry);
    const end = Math.min(offset + length, entry.file.size);
    for (let at = offset; at < end;) {
      // A hole is read from nowhere, so nothing else would let other work run.
      await overlay.disk.pause();
      const run = await contents.runAt(at);
      const data = await bytesOf(contents, run, Math.min(run.length, end - at, CHUNK_BYTES));
      at += data.length;
      yield data;
    }
  } finally {
    await overlay.close();
  }
}

async function fileAt(overlay: Overlay, path: string): Promise<Entry> {
  const shown = quoted(path);
  const ahead = fromApi(path).split('/').reverse();
  let [here, above, links] = [overlay.root, [] as Entry[], 0];
  for (let name; (name = ahead.pop()) !== undefined;) {
    if (!isFolder(here.file))
      throw new CasuloError('NOT_A_FOLDER', `Part of the path ${shown} is a file, not a folder.`);
    if (name === '..') here = above.pop() ?? overlay.root;
    if (name === '' || name === '.' || name === '..') continue;
    if (name.length > NAME_BYTES)
      throw new CasuloError('INVALID_ARGUMENT', `A name in the path ${shown} is longer than ${NAME_BYTES} bytes.`);
    const entry = await overlay.find(here, name);
    if (!entry) throw new CasuloError('FILE_NOT_FOUND', `There is no file ${shown}.`);
    if (isLink(entry.file)) {
      if (++links > MOST_LINKS) throw new CasuloError('FILE_FAILED', `The path ${shown} runs through a loop of links.`);
      const target = await overlay.target(entry);
      if (target.startsWith('/')) [here, above] = [overlay.root, []];
      ahead.push(...target.split('/').reverse());
    } else {
      above.push(here);
      here = entry;
    }
  }
  if (!isFile(here.file))
    throw new CasuloError('NOT_A_FILE', `${shown} is a folder or a special file, not a regular file.`);
  return here;
}
