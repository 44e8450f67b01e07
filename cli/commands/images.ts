import { stripVTControlCharacters } from 'node:util';
import type Docker from 'dockerode';
import { buildImages, type BuildOptions } from '../../images/build.js';
import type { SizeImage } from '../../images/labels.js';
import type { Progress } from '../../images/progress.js';
import { pullImages } from '../../images/pull.js';
import { DockerImages } from '../../node-agent/disks/docker-images.js';
import { ImageStore } from '../../node-agent/disks/image-store.js';
import { connectEngine, type EngineConnection } from '../../node-agent/engine/connect.js';
import { readConnection } from '../../shared/connection.js';
import type { DataFlags, ImageFlags } from '../flags.js';
import { roughly, say } from '../output.js';

const STILL_WORKING_MS = 10_000;

type BuildFlags = ImageFlags & Partial<BuildOptions> & { verbose?: boolean };

/** Each size's, whether Docker has it or only its unpacked files are left. */
export function imagesOn(docker: Docker, { imageDir }: ImageFlags): Promise<SizeImage[]> {
  return new DockerImages(docker, new ImageStore(imageDir)).list();
}

/** The engine by DOCKER_HOST, else the running installation's, else the usual one. */
export function engineFor({ dataDir }: DataFlags): Promise<EngineConnection> {
  return connectEngine(readConnection(dataDir)?.dockerHost);
}

export async function imagesBuild(flags: DataFlags & BuildFlags): Promise<void> {
  const { docker } = await engineFor(flags);
  if (!(await buildWithProgress(docker, flags))) say('The images are current.');
  await unpackImages(docker, flags);
}

export async function imagesPull(repository: string, flags: DataFlags & ImageFlags): Promise<void> {
  const { docker } = await engineFor(flags);
  await pullWithProgress(docker, repository);
  await unpackImages(docker, flags);
}

/** Builds them if the host has fewer than this many. */
export async function ensureImages(docker: Docker, flags: ImageFlags, count: number): Promise<void> {
  if ((await imagesOn(docker, flags)).length < count) await buildWithProgress(docker, { imageDir: flags.imageDir });
  await unpackImages(docker, flags);
}

/** A node agent would do this by itself, while its first new computer waited. */
export async function unpackImages(docker: Docker, { imageDir }: ImageFlags): Promise<void> {
  // Someone who only builds images, to push them, need not be root.
  if (process.getuid?.() !== 0) return;
  const store = new ImageStore(imageDir);
  const images = new DockerImages(docker, store);
  const all = await images.list();
  if (all.some(({ name }) => !store.has(name))) say(`Unpacking the images' files into ${imageDir}…`);
  await images.keep(all);
}

export async function pullWithProgress(docker: Docker, repository: string): Promise<void> {
  await withProgress({}, (progress) => pullImages(docker, repository, progress));
  say('Pulled the eight images.');
}

/** With no base named, on that of the last build. */
export async function buildWithProgress(docker: Docker, flags: BuildFlags): Promise<boolean> {
  const options = { ...flags, base: flags.base ?? (await imagesOn(docker, flags))[0]?.base ?? '' };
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
