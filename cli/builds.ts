// Tells the person about the builds of agents' environments.
import { existsSync, statSync } from 'node:fs';
import { present } from '../client/api.js';
import type { Casulo } from '../client/index.js';
import { BuildState, type Environment } from '../shared/api.js';
import { systemClock as clock } from '../shared/clock.js';
import { hasReason } from '../shared/errors.js';
import { word } from '../shared/word.js';
import { note, printable, printableLines } from './output.js';
import { typedCommand, typedWord } from './shell-quote.js';
import { untilStopped } from './signals.js';

const ASK_EVERY_MS = 1000;
const INTERRUPTED = 130;

export async function environmentOf(casulo: Casulo, agentId: string): Promise<Environment | undefined> {
  try {
    return (await casulo.api.environments.getEnvironment({ agentId })).environment;
  } catch (error) {
    if (!hasReason(error, 'NO_ENVIRONMENT')) throw error;
  }
}

export const stateWord = (state: BuildState): string => word(state).replace('build state ', '');

export async function buildStateOf(casulo: Casulo, agentId: string): Promise<string> {
  const environment = await environmentOf(casulo, agentId);
  if (!environment) return '';
  const { state, buildId, servingBuildId } = environment;
  return `${stateWord(state)}${servingBuildId && servingBuildId !== buildId ? ' (the previous one serves)' : ''}`;
}

/** A build's error without the end of the log, for where that is already shown or would not fit. */
export function failureOf(error: string): string {
  return printable(error.split('\n')[0] ?? '');
}

const followLine = (agentId: string): string => typedCommand('agent environment', agentId, '--follow');

/** Looks at the build now and then, and notes what `news` makes of it when that changes. Returns what stops it. */
function noteNews(casulo: Casulo, agentId: string, news: (environment: Environment) => string): () => void {
  let [told, asking, stopped] = ['', false, false];
  const ask = async (): Promise<void> => {
    asking = true;
    const environment = await environmentOf(casulo, agentId).catch(() => undefined);
    asking = false;
    const line = environment?.state === BuildState.BUILDING ? news(environment) : '';
    if (line && line !== told && !stopped) note((told = line));
  };
  const stop = clock.every(ASK_EVERY_MS, () => void (asking || ask()));
  return () => {
    stopped = true;
    stop();
  };
}

/** For a turn that is slow to begin. One that begins at once costs no call. Returns the function that stops it. */
export function noteFirstBuild(casulo: Casulo, agentId: string): () => void {
  return noteNews(casulo, agentId, ({ servingBuildId }) =>
    servingBuildId ? '' : `waiting for the agent's environment to be built. To see its log: ${followLine(agentId)}`,
  );
}

async function noteWayOut(casulo: Casulo, agentId: string): Promise<void> {
  const { setup } = present((await casulo.api.agents.getAgent({ agentId })).agent);
  // A checkpoint would fail in the same way again.
  if (!setup) return;
  if (existsSync(setup) && statSync(setup).isFile())
    note(
      `the setup is the script itself, not a path on this machine. To send that file: --setup "$(cat ${typedWord(setup)})"`,
    );
  else note(`to try the same again: ${typedCommand('agent rebuild', agentId)}`);
}

/**
 * Prints each agent's log until its build is over, and sets the exit code if one has failed or the person stops
 * waiting. A build that was over already is passed over, unless it failed or `always` is set.
 */
export async function followBuilds(
  casulo: Casulo,
  agentIds: string[],
  { always = false, output = process.stderr }: { always?: boolean; output?: NodeJS.WritableStream } = {},
): Promise<void> {
  const signal = untilStopped();
  for (const agentId of agentIds) {
    const { state } = (await environmentOf(casulo, agentId)) ?? {};
    if (!always && (!state || state === BuildState.READY)) continue;
    const what = `the environment of ${printable(agentId)}`;
    if (state === BuildState.BUILDING) note(`building ${what}; Ctrl-C stops only the waiting`);
    const stop = noteNews(casulo, agentId, ({ problem }) => printable(problem));
    let midLine = false;
    const onLog = (text: string): void => {
      output.write(printableLines(text));
      if (text) midLine = !/[\r\n]$/.test(text);
    };
    try {
      await casulo.awaitEnvironment(agentId, { onLog, signal }).finally(() => {
        stop();
        if (midLine) output.write('\n');
      });
      note(`${what} is ready.`);
    } catch (error) {
      if (signal.aborted) {
        process.exitCode = INTERRUPTED;
        return note(`the build goes on. To return to it: ${followLine(agentId)}`);
      }
      if (!hasReason(error, 'SETUP_FAILED')) throw error;
      process.exitCode = 1;
      note(failureOf(error.message));
      await noteWayOut(casulo, agentId);
    }
  }
}
