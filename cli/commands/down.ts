import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { connectionPath, readConnection } from '../../shared/connection.js';
import { hasReason, SetupError } from '../../shared/errors.js';
import { withClient } from '../connect.js';
import { startInstallation } from '../daemons/installation.js';
import { discardAll, privateFlags } from '../daemons/temporary.js';
import type { ConnectFlags, PoolFlags } from '../flags.js';
import { counted, say, sayJson } from '../output.js';
import { engineFor } from './images.js';

type DownFlags = ConnectFlags & Pick<PoolFlags, 'poolDir' | 'imageDir'>;
type Result = Awaited<ReturnType<typeof discardAll>>;

export async function down(flags: DownFlags & { json?: boolean }): Promise<void> {
  const result = (await whileRunning(flags)) ?? (await whileStopped(flags));
  if (flags.json) return sayJson(result);
  const { discarded, unerased } = result;
  say(discarded === 0 ? 'There were no computers.' : `Discarded ${counted(discarded, 'computer')}.`);
  if (unerased > 0) say(`The files of ${unerased} are on a node that is away, which deletes them when it is back.`);
}

async function whileRunning(flags: ConnectFlags): Promise<Result | undefined> {
  if (!flags.address && !readConnection(flags.dataDir)) return undefined;
  try {
    return await withClient(flags, discardAll);
  } catch (error) {
    // A killed coordinator leaves its connection.json behind.
    if (flags.address || !hasReason(error, 'UNAVAILABLE', 'UNAUTHENTICATED')) throw error;
    return undefined;
  }
}

/** Runs the daemons for a moment, so that the database and the events tell of this as of any discard. */
async function whileStopped({ dataDir, poolDir, imageDir }: DownFlags): Promise<Result> {
  if (!['coordinator.db', 'node-agent.db'].every((name) => existsSync(join(dataDir, name)))) {
    throw new SetupError(
      `${dataDir} holds no installation made by "casulo up", and no coordinator is running there. Check --data-dir.`,
    );
  }
  const installation = await startInstallation(
    privateFlags(dataDir, { poolDir, imageDir }),
    await engineFor({ dataDir }),
    false,
  );
  try {
    rmSync(connectionPath(dataDir), { force: true });
    return await withClient(
      { dataDir, address: [installation.connection.address], token: installation.connection.token },
      discardAll,
    );
  } finally {
    await installation.stop();
  }
}
