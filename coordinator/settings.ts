import { existsSync } from 'node:fs';
import { SetupError } from '../shared/errors.js';
import { lockFolder } from '../shared/folder-lock.js';
import * as net from '../shared/rpc/listen.js';
import type { RateLimitSettings } from './api/rate-limits.js';
import { type BucketSettings, placeOf } from './bucket/open.js';
import type { StreamSettings } from './events/jetstream.js';
import { busyLimit } from './renewal/plan.js';
import type { Retention } from './retention.js';
import { keyFileAt, MAKE_A_KEY } from './store/key-file.js';
import type { Timers } from './timers.js';

export interface CoordinatorSettings {
  dataDir: string;
  /** Unset: SQLite in the data folder. */
  postgres?: { url: string; takeoverMs: number };
  /** Unset: the coordinator makes one in its data folder, which is only for SQLite. */
  secretsKeyFile?: string;
  listen: net.Endpoint;
  httpListen: net.Endpoint;
  /** For `listen` and `httpListen`. */
  security: net.ListenerSecurity;
  nodeListen: net.Endpoint;
  /** Where node agents reach this coordinator and its standbys. Unset: at `nodeListen`. */
  advertise?: string[];
  /** Unset: events wait in the database. */
  nats?: StreamSettings;
  /** Unset: a computer's files are only on its node. */
  objectStore?: BucketSettings;
  retention: Retention;
  /** Without a public URL, links name the HTTP listener itself. */
  links: { publicUrl?: URL; previewDomain: string; lifetimeMs: number };
  timers: Timers;
  rateLimits: RateLimitSettings;
}

/** Refuses settings that cannot work, before anything is made. */
export async function checkCoordinatorSettings(settings: CoordinatorSettings): Promise<void> {
  const { dataDir, listen, httpListen, nodeListen, security, timers } = settings;
  if (busyLimit(1, timers) < 1) {
    throw new SetupError(
      `--idle-timeout (${timers.idleTimeoutMs / 1000}s) must be at least 4 times --renewal-interval ` +
        `(${timers.renewalIntervalMs / 1000}s), or a busy computer could hibernate before its renewal comes. ` +
        'Raise the first or lower the second.',
    );
  }
  if (timers.nodeTimeoutMs < 3 * (settings.postgres?.takeoverMs ?? 0)) {
    throw new SetupError(
      '--node-timeout must be at least 3 times --takeover-after, or a takeover could lose every node. ' +
        'Raise the first or lower the second.',
    );
  }
  if (settings.postgres && !settings.secretsKeyFile)
    throw new SetupError(
      `With --database-url, give --secrets-key-file too: a file with the key that secrets are encrypted with. ${MAKE_A_KEY} ` +
        'Every coordinator needs the same one. Keep a copy of it, since a backup cannot be read without it.',
    );
  keyFileAt(settings.secretsKeyFile, dataDir).read();
  if (settings.objectStore) {
    placeOf(settings.objectStore);
    if (timers.restoreAfterMs < 2 * timers.nodeTimeoutMs) {
      throw new SetupError(
        `--restore-after (${timers.restoreAfterMs / 1000}s) must be at least twice --node-timeout ` +
          `(${timers.nodeTimeoutMs / 1000}s), so that a node that is cut off has frozen its computers before they ` +
          'run elsewhere. Raise the first or lower the second.',
      );
    }
  }
  // Its ports would be in use too, but this is the cause.
  if (existsSync(dataDir)) lockFolder(dataDir, 'coordinator')();
  for (const [flag, endpoint] of [
    ['--listen', listen],
    ['--http-listen', httpListen],
  ] as const) {
    net.requireSecurity(flag, endpoint, security);
    await net.probePort(flag, endpoint);
  }
  await net.probePort('--node-listen', nodeListen);
}
