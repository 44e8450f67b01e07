import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Agent, Casulo } from '../../client/index.js';
import { inBatches } from '../../shared/batches.js';
import { connectionPath, readConnection } from '../../shared/connection.js';
import { hasReason, SetupError } from '../../shared/errors.js';
import { allPages, withClient } from '../connect.js';
import { startInstallation } from '../daemons/installation.js';
import { discardAll, privateFlags } from '../daemons/temporary.js';
import type { ConnectFlags, PoolFlags } from '../flags.js';
import { counted, countedTogether, say, sayJson } from '../output.js';
import { typedWord } from '../shell-quote.js';
import { engineFor } from './images.js';

type DownFlags = ConnectFlags & Pick<PoolFlags, 'poolDir' | 'imageDir'> & { all?: boolean; json?: boolean };

interface Result {
  discarded: number;
  unerased: number;
  /** Whether the rest were deleted, or kept. */
  all: boolean;
  checkpoints: string[];
  environments: Pick<Agent, 'id' | 'setup' | 'checkpoint'>[];
}

export async function down(flags: DownFlags): Promise<void> {
  const result = (await whileRunning(flags)) ?? (await whileStopped(flags));
  if (flags.json) return sayJson(result);
  const { discarded, unerased, all, checkpoints, environments } = result;
  say(discarded === 0 ? 'There were no computers.' : `Discarded ${counted(discarded, 'computer')}.`);
  if (unerased > 0) say(`The files of ${unerased} are on a node that is away, which deletes them when it is back.`);
  const rest = countedTogether({ 'named checkpoint': checkpoints.length, environment: environments.length });
  if (rest) say(all ? `Deleted ${rest}.` : `Kept ${rest}. "casulo down --all" frees that space too.`);
  const scripts = all ? environments.filter(({ setup }) => setup) : [];
  if (scripts.length > 0) say('To build them again:\n');
  for (const { id, setup } of scripts) say(`  casulo agent put ${typedWord(id)} --setup ${typedWord(setup)}`);
}

async function clear(casulo: Casulo, { all = false }: DownFlags): Promise<Result> {
  const computers = await discardAll(casulo);
  const environments = (await allPages(casulo.api.agents.listAgents))
    .flatMap(({ agents }) => agents)
    .filter(({ setup, checkpoint }) => setup || checkpoint)
    .map(({ id, setup, checkpoint }) => ({ id, setup, checkpoint }));
  const checkpoints = (await casulo.listCheckpoints()).map(({ name }) => name);
  if (all) {
    // Environments go first, since a checkpoint that one names cannot be deleted.
    for (const { id } of environments)
      await casulo.api.agents.putAgent({ agent: { id }, updateMask: ['setup', 'checkpoint'], mustExist: true });
    await inBatches(checkpoints, (name) => casulo.deleteCheckpoint(name));
  }
  return { ...computers, all, checkpoints, environments };
}

async function whileRunning(flags: DownFlags): Promise<Result | undefined> {
  if (!flags.address && !readConnection(flags.dataDir)) return undefined;
  try {
    return await withClient(flags, (casulo) => clear(casulo, flags));
  } catch (error) {
    // A killed coordinator leaves its connection.json behind.
    if (flags.address || !hasReason(error, 'UNAVAILABLE', 'UNAUTHENTICATED')) throw error;
    return undefined;
  }
}

/** Runs the daemons for a moment, so that the database and the events tell of this as of any discard. */
async function whileStopped(flags: DownFlags): Promise<Result> {
  const { dataDir, poolDir, imageDir } = flags;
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
      (casulo) => clear(casulo, flags),
    );
  } finally {
    await installation.stop();
  }
}
