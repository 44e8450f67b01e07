import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf, SetupError } from '../../shared/errors.js';
import { newSecret, sha256, writePrivateFile } from '../../shared/tokens.js';

const KEY = /^[!-~]{32,1024}$/;
export const MAKE_A_KEY = 'Make one with "openssl rand -hex 32".';

/** Where the keys that encrypt the database's secrets are kept. */
export interface KeyFile {
  path: string;
  /** By their ids, in the file's order. */
  read(): Map<string, string>;
  /** Puts a new key first. Unset if the file is the operator's. */
  add?(): void;
}

/** `given`: the operator's file. Without one, the coordinator keeps its own in its data folder. */
export function keyFileAt(given: string | undefined, dataDir: string): KeyFile {
  const path = given ?? join(dataDir, 'secrets-key');
  const text = (): string => {
    try {
      return given || existsSync(path) ? readFileSync(path, 'utf8') : '';
    } catch (error) {
      throw new SetupError(`Cannot read the secrets key in ${path}: ${messageOf(error)}.`);
    }
  };
  const read = (): Map<string, string> => {
    const keys = parseKeys(text(), path);
    if (given && keys.size === 0) throw new SetupError(`${path} holds no key. ${MAKE_A_KEY}`);
    return keys;
  };
  // A byte order mark may only be first.
  const add = (): void => writePrivateFile(path, `${newSecret()}\n${text().trimStart()}`);
  return { path, read, ...(!given && { add }) };
}

export function parseKeys(text: string, path: string): Map<string, string> {
  const keys = new Map<string, string>();
  for (const [at, line] of text.split('\n').entries()) {
    const key = line.trim();
    if (key === '' || key.startsWith('#')) continue;
    if (!KEY.test(key))
      throw new SetupError(
        `Line ${at + 1} of ${path} is no key, which has from 32 to 1024 ASCII characters and no space. ${MAKE_A_KEY}`,
      );
    keys.set(sha256(`the id of ${key}`).slice(0, 12), key);
  }
  return keys;
}
