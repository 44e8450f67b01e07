import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Agent, Casulo } from '../../client/index.js';
import { allPages } from '../../client/pages.js';
import { inBatches } from '../../shared/batches.js';
import { connectionPath, readConnection } from '../../shared/connection.js';
import { hasReason, SetupError } from '../../shared/errors.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import { inEachTenant } from '../connect.js';
import { startInstallation } from '../daemons/installation.js';
import { discardAll, privateFlags } from '../daemons/temporary.js';
import type { ConnectFlags, KeyFlags, PoolFlags } from '../flags.js';
import { counted, countedTogether, say, sayJson } from '../output.js';
import { typedCommand, typedWord } from '../shell-quote.js';
import { engineFor } from './images.js';

type DownFlags = ConnectFlags & KeyFlags & Pick<PoolFlags, 'poolDir' | 'imageDir'> & { all?: boolean; json?: boolean };

/** Of one tenant. */
interface Result {
  discarded: number;
  unerased: number;
  checkpoints: string[];
  environments: (Pick<Agent, 'id' | 'setup' | 'checkpoint'> & { tenant: string })[];
}

export async function down(flags: DownFlags): Promise<void> {
  const results = (await whileRunning(flags)) ?? (await whileStopped(flags));
  const { all = false } = flags;
  const sum = (name: 'discarded' | 'unerased'): number => results.reduce((total, each) => total + each[name], 0);
  const [discarded, unerased] = [sum('discarded'), sum('unerased')];
  const checkpoints = results.flatMap((each) => each.checkpoints);
  const environments = results.flatMap((each) => each.environments);
  if (flags.json) return sayJson({ discarded, unerased, all, checkpoints, environments });
  const tenants = results.filter((each) => each.discarded > 0).length;
  const whose = tenants > 1 ? ` of ${tenants} tenants` : '';
  say(discarded === 0 ? 'There were no computers.' : `Discarded ${counted(discarded, 'computer')}${whose}.`);
  if (unerased > 0) say(`The files of ${unerased} are on a node that is away, which deletes them when it is back.`);
  const rest = countedTogether({ 'named checkpoint': checkpoints.length, environment: environments.length });
  if (rest) say(all ? `Deleted ${rest}.` : `Kept ${rest}. "${typedCommand('down', '--all')}" frees that space too.`);
  const scripts = all ? environments.filter(({ setup }) => setup) : [];
  if (scripts.length > 0) say('To build them again:\n');
  for (const { tenant, id, setup } of scripts) {
    const where = tenant === DEFAULT_TENANT && !flags.tenant ? '' : `--tenant ${tenant} `;
    say(`  casulo agent put ${where}${typedWord(id)} --setup ${typedWord(setup)}`);
  }
}

async function clear(casulo: Casulo, tenant: string, { all }: DownFlags): Promise<Result> {
  const computers = await discardAll(casulo);
  const environments = (await allPages(casulo.api.agents.listAgents))
    .flatMap(({ agents }) => agents)
    .filter(({ setup, checkpoint }) => setup || checkpoint)
    .map(({ id, setup, checkpoint }) => ({ tenant, id, setup, checkpoint }));
  const checkpoints = (await casulo.listCheckpoints()).map(({ name }) => name);
  if (all) {
    // Environments go first, since a checkpoint that one names cannot be deleted.
    for (const { id } of environments)
      await casulo.api.agents.putAgent({ agent: { id }, updateMask: ['setup', 'checkpoint'], mustExist: true });
    await inBatches(checkpoints, (name) => casulo.deleteCheckpoint(name));
  }
  return { ...computers, checkpoints, environments };
}

async function whileRunning(flags: DownFlags): Promise<Result[] | undefined> {
  if (!flags.address && !readConnection(flags.dataDir)) return undefined;
  try {
    return await inEachTenant(flags, (casulo, tenant) => clear(casulo, tenant, flags));
  } catch (error) {
    // A killed coordinator leaves its connection.json behind.
    if (flags.address || !hasReason(error, 'UNAVAILABLE', 'UNAUTHENTICATED')) throw error;
    return undefined;
  }
}

/** Runs the daemons for a moment, so that the database and the events tell of this as of any discard. */
async function whileStopped(flags: DownFlags): Promise<Result[]> {
  const { dataDir, poolDir, imageDir, secretsKeyFile } = flags;
  if (!['coordinator.db', 'node-agent.db'].every((name) => existsSync(join(dataDir, name)))) {
    throw new SetupError(
      `${dataDir} holds no installation made by "casulo up", and no coordinator is running there. Check --data-dir.`,
    );
  }
  const installation = await startInstallation(
    privateFlags(dataDir, { poolDir, imageDir, secretsKeyFile }),
    await engineFor({ dataDir }),
    false,
  );
  try {
    rmSync(connectionPath(dataDir), { force: true });
    const { address } = installation.connection;
    // A token that was given may be one tenant's, and must not be traded for the admin's.
    const token = flags.token ?? installation.connection.token;
    return await inEachTenant({ dataDir, address: [address], token, tenant: flags.tenant }, (casulo, tenant) =>
      clear(casulo, tenant, flags),
    );
  } finally {
    await installation.stop();
  }
}
