import { lstatSync, mkdtempSync, renameSync, rmdirSync, rmSync, chmodSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { SetAside } from './disk.js';

/** As `Disk.setAside`. Nothing runs in the computer, so nothing can turn a folder into a link after it was looked at. */
export function setAside(layer: string, paths: string[]): SetAside | undefined {
  const changed = [...new Set(paths.flatMap((path) => changeTo(layer, path) ?? []))];
  if (changed.length === 0) return undefined;
  const folder = mkdtempSync(join(layer, 'set-aside-'));
  chmodSync(folder, 0o755);
  const moves = changed.map((path) => [join(layer, path), join(folder, path.replaceAll('/', '-'))] as const);
  for (const [from, to] of moves) renameSync(from, to);
  const putBack = (): void => {
    for (const [from, to] of moves) {
      // Only what the failed start made can be there.
      rmSync(from, { recursive: true, force: true });
      renameSync(to, from);
    }
    rmdirSync(folder);
  };
  return { folder: `/${basename(folder)}`, putBack };
}

/** The path itself, or the link, file or deletion that stands in place of a folder above it. */
function changeTo(layer: string, path: string): string | undefined {
  let walked = '';
  for (const name of path.split('/').filter(Boolean)) {
    walked = join(walked, name);
    const found = lstatSync(join(layer, walked), { throwIfNoEntry: false });
    if (!found) return undefined;
    if (!found.isDirectory()) break;
  }
  return walked;
}
