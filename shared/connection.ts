import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import envPaths from 'env-paths';
import { errnoOf, messageOf, SetupError } from './errors.js';

export const DEFAULT_ADDRESS = '127.0.0.1:7411';
/** Where a coordinator listens for node agents. */
export const DEFAULT_NODE_ADDRESS = '127.0.0.1:7413';
/** Where a host's installations keep images' files. */
export const DEFAULT_IMAGE_DIR = '/var/lib/casulo-images';

/** connection.json: how to reach an installation from its own machine. It exists while the coordinator runs. */
export interface Connection {
  address: string;
  token: string;
  natsUrl: string;
  natsToken: string;
  natsCredsFile?: string;
  /** Set when the system's authorities or the URL's name would not do for NATS's certificate. */
  natsTls?: { caFile?: string; serverName?: string };
  httpUrl: string;
  dockerHost: string;
  /** Set when the listeners use TLS. */
  tls?: { caFile?: string; serverName?: string };
}

export function defaultDataDir(): string {
  // env-paths files the XDG state folder under `log`.
  return envPaths('casulo', { suffix: '' }).log;
}

export function connectionPath(dataDir: string): string {
  return join(dataDir, 'connection.json');
}

export function readConnection(dataDir: string): Partial<Connection> | undefined {
  const path = connectionPath(dataDir);
  try {
    return JSON.parse(new TextDecoder().decode(readFileSync(path))) as Partial<Connection>;
  } catch (error) {
    if (errnoOf(error) === 'ENOENT' || errnoOf(error) === 'ENOTDIR') return undefined;
    // A parser's message may quote the file, token and all.
    throw new SetupError(`Cannot read ${path}: ${error instanceof SyntaxError ? 'it is not JSON.' : messageOf(error)}`);
  }
}
