import { present } from '../../client/api.js';
import type { Casulo } from '../../client/index.js';
import { BuildState, Environment, WatchEnvironmentResponse } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { failureOf, followBuilds, stateWord } from '../builds.js';
import { withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { ago, printable, printableLines, roughly, say, sayJson, sayTable } from '../output.js';

type Flags = ConnectFlags & { json?: boolean };

export function show(agentId: string, flags: Flags & { follow?: boolean }): Promise<void> {
  return withClient(flags, async (casulo) => {
    if (flags.follow) return followBuilds(casulo, [agentId], { always: true, output: process.stdout });
    const now = await soFar(casulo, agentId);
    if (flags.json) return sayJson(WatchEnvironmentResponse.toJSON(now));
    const environment = present(now.environment);
    table(environment);
    if (now.log) say(`\n${printableLines(now.log).trimEnd()}`);
    if (environment.problem) say(`\n${printable(environment.problem)}`);
    if (environment.error) say(`\n${failureOf(environment.error)}`);
  });
}

export function rebuild(agentId: string, flags: Flags & { wait: boolean }): Promise<void> {
  return withClient(flags, async (casulo) => {
    const { environments } = casulo.api;
    await environments.rebuildEnvironment({ agentId });
    if (flags.wait) await followBuilds(casulo, [agentId], { always: true });
    const environment = present((await environments.getEnvironment({ agentId })).environment);
    if (flags.json) sayJson(Environment.toJSON(environment));
    else table(environment);
  });
}

async function soFar({ api }: Casulo, agentId: string): Promise<WatchEnvironmentResponse> {
  for await (const first of api.environments.watchEnvironment({ agentId })) return first;
  throw new CasuloError('UNAVAILABLE', 'The coordinator said nothing of the environment. Try again.');
}

function table({ buildId, state, beginTime, endTime, servingBuildId }: Environment): void {
  const took = beginTime && endTime ? roughly(endTime.getTime() - beginTime.getTime()) : '';
  const without = state === BuildState.BUILDING ? 'wait for it' : 'are refused';
  const serving = servingBuildId === buildId ? 'start from it' : `start from ${servingBuildId}`;
  sayTable(
    ['BUILD', 'STATE', 'BEGAN', 'TOOK', 'NEW CONVERSATIONS'],
    [[buildId, stateWord(state), ago(beginTime), took, servingBuildId ? serving : without]],
  );
}
