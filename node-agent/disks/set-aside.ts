import { chmodSync, lstatSync, mkdtempSync, renameSync, rmdirSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { SetAside } from './disks.js';
import { whileMounted } from './ext4.js';

/** As `Disks.setAside`. Nothing runs in the computer, so nothing can turn a folder into a link after it was looked at. */
export async function setAside(disk: string, paths: string[]): Promise<SetAside | undefined> {
  const inUpper = <T>(work: (upper: string) => T): Promise<T> =>
    whileMounted(disk, (top) => Promise.resolve(work(join(top, 'upper'))));
  const placeOf = (folder: string, path: string): string => join(folder, path.replaceAll('/', '-'));

  return inUpper((upper) => {
    const changed = [...new Set(paths.flatMap((path) => changeTo(upper, path) ?? []))];
    if (changed.length === 0) return undefined;
    const name = basename(mkdtempSync(join(upper, 'set-aside-')));
    chmodSync(join(upper, name), 0o755);
    for (const path of changed) renameSync(join(upper, path), placeOf(join(upper, name), path));
    const putBack = (top: string): void => {
      if (!lstatSync(join(top, name)).isDirectory()) return;
      for (const path of changed) {
        // Only what the failed start made can be there.
        rmSync(join(top, changeTo(top, path) ?? path), { recursive: true, force: true });
        renameSync(placeOf(join(top, name), path), join(top, path));
      }
      rmdirSync(join(top, name));
    };
    return { folder: `/${name}`, putBack: () => inUpper(putBack) };
  });
}

/** The path itself, or the link, file or deletion that stands in place of a folder above it. */
function changeTo(upper: string, path: string): string | undefined {
  let walked = '';
  for (const name of path.split('/').filter(Boolean)) {
    walked = join(walked, name);
    const found = lstatSync(join(upper, walked), { throwIfNoEntry: false });
    if (!found) return undefined;
    if (!found.isDirectory()) break;
  }
  return walked;
}
