import { chmodSync, copyFileSync, mkdirSync, readdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../shared/package-root.js';

/**
 * Copies the guest into the data folder, and returns where. A running container's mounts are fixed, so they must
 * not point into the package, which an upgrade may move.
 */
export function installGuest(dataDir: string): string {
  const source = packagePath('dist/guest');
  const folder = join(dataDir, 'guest');
  mkdirSync(folder, { recursive: true });
  chmodSync(folder, 0o755);
  for (const name of readdirSync(source)) {
    const draft = join(folder, `.${name}`);
    copyFileSync(join(source, name), draft);
    chmodSync(draft, 0o755);
    renameSync(draft, join(folder, name));
  }
  return folder;
}
