import { rmSync } from 'node:fs';
import { type Connection, connectionPath } from '../../shared/connection.js';
import { writePrivateFile } from '../../shared/tokens.js';
import { aborted } from '../signals.js';

/** Keeps connection.json in place until the signal, and then stops the daemon. */
export async function serveUntil(
  stopping: AbortSignal,
  dataDir: string,
  connection: Connection,
  daemon: { stop(): Promise<void> },
  onReady: () => void,
): Promise<void> {
  try {
    writePrivateFile(connectionPath(dataDir), `${JSON.stringify(connection, undefined, 2)}\n`);
    onReady();
    await aborted(stopping);
  } finally {
    rmSync(connectionPath(dataDir), { force: true });
    await daemon.stop();
  }
}
