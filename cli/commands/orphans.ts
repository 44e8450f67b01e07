import { askUnless, NOT_FOUND } from '../../node-agent/engine/calls.js';
import { findOrphans } from '../../node-agent/engine/orphans.js';
import { inBatches } from '../../shared/batches.js';
import { quoted, SetupError } from '../../shared/errors.js';
import type { DataFlags } from '../flags.js';
import { counted, roughly, say, sayJson, sayTable } from '../output.js';
import { engineFor } from './images.js';

export async function ls(flags: DataFlags & { json?: boolean }): Promise<void> {
  const orphans = await findOrphans((await engineFor(flags)).docker);
  if (flags.json) return sayJson(orphans);
  if (orphans.length === 0) return say('This host has no orphaned containers.');
  sayTable(
    ['CONTAINER', 'STATE', 'AGE', 'NODE', 'DATA FOLDER'],
    orphans.map(({ name, running, createTime, nodeId, dataDir }) => [
      name,
      running ? 'running' : 'stopped',
      roughly(Date.now() - createTime.getTime()),
      nodeId,
      dataDir,
    ]),
  );
  const saving = orphans.some(({ holdsFiles }) => holdsFiles)
    ? 'docker export CONTAINER | tar -x workspace'
    : 'docker exec CONTAINER tar -c workspace | tar -x   (while it runs)';
  say(`
Their data folders have no record of them, so no conversation can reach them.
To save one's files:  ${saving}
To delete them:       casulo orphans rm CONTAINER..., or --all`);
}

export async function rm(names: string[], flags: DataFlags & { all?: boolean }): Promise<void> {
  if (names.length > 0 === !!flags.all)
    throw new SetupError('Give either the names from "casulo orphans ls", or --all.');
  const { docker } = await engineFor(flags);
  const orphans = (await findOrphans(docker)).map(({ name }) => name);
  const wrong = names.find((name) => !orphans.includes(name));
  if (wrong !== undefined)
    throw new SetupError(`${quoted(wrong)} is not an orphan, so nothing was removed. "casulo orphans ls" lists them.`);
  const chosen = flags.all ? orphans : [...new Set(names)];
  await inBatches(chosen, (name) => askUnless([NOT_FOUND], docker.getContainer(name).remove({ force: true, v: true })));
  say(`Removed ${counted(chosen.length, 'container')}, files included.`);
}
