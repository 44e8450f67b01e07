import { stripVTControlCharacters } from 'node:util';
import type Docker from 'dockerode';
import { buildImages, type BuildOptions } from '../../images/build.js';
import type { Progress } from '../../images/progress.js';
import { pullImages } from '../../images/pull.js';
import { connectEngine, type EngineConnection } from '../../node-agent/engine/connect.js';
import { readConnection } from '../../shared/connection.js';
import type { DataFlags } from '../flags.js';
import { roughly, say } from '../output.js';

const STILL_WORKING_MS = 10_000;

/** The engine by DOCKER_HOST, else the running installation's, else the usual one. */
export function engineFor({ dataDir }: DataFlags): Promise<EngineConnection> {
  return connectEngine(readConnection(dataDir)?.dockerHost);
}

export async function imagesBuild(flags: DataFlags & BuildOptions & { verbose?: boolean }): Promise<void> {
  if (!(await buildWithProgress((await engineFor(flags)).docker, flags))) say('The images are current.');
}

export async function imagesPull(repository: string, flags: DataFlags): Promise<void> {
  await pullWithProgress((await engineFor(flags)).docker, repository);
}

export async function pullWithProgress(docker: Docker, repository: string): Promise<void> {
  await withProgress({}, (progress) => pullImages(docker, repository, progress));
  say('Pulled the eight images.');
}

export async function buildWithProgress(
  docker: Docker,
  options: BuildOptions & { verbose?: boolean },
): Promise<boolean> {
  const startedAt = Date.now();
  const built = await withProgress(options, (progress) => buildImages(docker, options, progress));
  if (built) say(`Built the eight images in ${roughly(Date.now() - startedAt)}.`);
  return built;
}

/** Prints each stage, and below it what the tools are doing: in place on a terminal, and now and then elsewhere. */
function withProgress<T>(options: { verbose?: boolean }, work: (progress: Progress) => Promise<T>): Promise<T> {
  const { stdout } = process;
  let shownAt = Date.now();
  const clear = (): unknown => stdout.isTTY && stdout.write('\r\x1b[K');
  const step = (text: string): void => {
    clear();
    say(`${text}…`);
    shownAt = Date.now();
  };
  const detail = (line: string): void => {
    const text = `    ${stripVTControlCharacters(line).trim()}`;
    if (stdout.isTTY && !options.verbose) {
      stdout.write(`\r\x1b[K${text.slice(0, stdout.columns - 1)}`);
    } else if (options.verbose || Date.now() - shownAt > STILL_WORKING_MS) {
      say(text);
      shownAt = Date.now();
    }
  };
  return work({ step, detail }).finally(clear);
}
