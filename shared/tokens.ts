import { createHash, randomBytes } from 'node:crypto';
import { closeSync, existsSync, fsyncSync, openSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { SetupError } from './errors.js';

export function newSecret(): string {
  return randomBytes(24).toString('hex');
}

export function sha256(data: string | Uint8Array): string {
  return createHash('sha256').update(data).digest('hex');
}

/** Writes a file that only its owner may read, whole or not at all, so that it survives a power cut. */
export function writePrivateFile(path: string, text: string): void {
  writeFileSync(`${path}.new`, text, { mode: 0o600, flush: true });
  renameSync(`${path}.new`, path);
  const folder = openSync(dirname(path), 'r');
  fsyncSync(folder);
  closeSync(folder);
}

/** Makes the token at first start. */
export function ensureToken(dataDir: string, name: 'api-token' | 'nats-token'): string {
  const path = join(dataDir, name);
  if (!existsSync(path)) writePrivateFile(path, `${newSecret()}\n`);
  // trim() also takes off a byte order mark.
  const token = readFileSync(path, 'utf8').trim();
  if (/^[!-~]+$/.test(token)) return token;
  throw new SetupError(`${path} must hold one token of ASCII characters with no spaces. Delete it to get a new one.`);
}
