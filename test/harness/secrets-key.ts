import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';

export const newKey = () => randomBytes(32).toString('hex');

/** Writes a file for --secrets-key-file, and returns its path. */
export function writeKeyFile(path, keys = [newKey()]) {
  writeFileSync(path, `${keys.join('\n')}\n`, { mode: 0o600 });
  return path;
}
