import { createHash } from 'node:crypto';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import type Docker from 'dockerode';
import { messageOf, SetupError } from '../shared/errors.js';
import { packagePath } from '../shared/package-root.js';
import { SIZES } from '../shared/sizes.js';
import { debianBase, imageId, ownBase } from './base.js';
import { imageOf, labelsOf, listSizeImages, type SizeImage } from './labels.js';
import { followEngine, type Progress } from './progress.js';

const SOURCES = ['Dockerfile', 'set-up'];
const PROXY_VARIABLES = /^(https?|no)_proxy$/i;

export interface BuildOptions {
  /** A team's own Debian-based image. Empty: plain Debian. */
  base: string;
  /** Build even if the images are current, and use no cached layer. */
  force?: boolean;
}

/** Whether all eight exist, built from these sources on this base. */
export async function imagesAreCurrent(docker: Docker, images: SizeImage[], base?: string): Promise<boolean> {
  const inputs = await hashInputs(docker, base ?? images[0]?.base ?? '');
  return images.length === SIZES.length && images.every((image) => image.inputs === inputs);
}

/** Returns false if there was nothing to do. */
export async function buildImages(docker: Docker, options: BuildOptions, progress: Progress): Promise<boolean> {
  const { base } = options;
  if (!options.force && (await imagesAreCurrent(docker, await listSizeImages(docker), base))) return false;
  const context = mkdtempSync(join(tmpdir(), 'casulo-images-'));
  try {
    // Without a Node to copy, the image installs Debian's, which is new enough from trixie on.
    const release = copyOwnNode(join(context, 'node')) ? 'bookworm' : 'trixie';
    if (base) await ownBase(docker, base, progress);
    const from = base || (await debianBase(docker, release, context, progress));

    progress.step(`Installing the tools on ${from}`);
    for (const name of SOURCES) cpSync(packagePath(`images/${name}`), join(context, name));
    const proxies = Object.entries(process.env).filter(([name]) => PROXY_VARIABLES.test(name));
    const buildargs = { ...(Object.fromEntries(proxies) as Record<string, string>), BASE: from };
    // The host's network reaches the package mirror even where the engine has no bridge.
    const settings = { buildargs, networkmode: 'host', nocache: options.force ?? false, forcerm: true };
    const layers = await followEngine(
      await docker.buildImage({ context, src: [...SOURCES, 'node'] }, settings),
      progress,
    );

    progress.step(`Labelling the ${SIZES.length} sizes`);
    const inputs = await hashInputs(docker, base);
    writeFileSync(join(context, 'Dockerfile'), `FROM ${layers}\n`);
    for (const size of SIZES) {
      const labelled = { t: imageOf(size.name), labels: labelsOf({ size, inputs, base }), forcerm: true };
      await followEngine(await docker.buildImage({ context, src: ['Dockerfile'] }, labelled), progress);
    }
    return true;
  } catch (error) {
    throw error instanceof SetupError ? error : new SetupError(`The images could not be built: ${messageOf(error)}`);
  } finally {
    rmSync(context, { recursive: true, force: true });
  }
}

async function hashInputs(docker: Docker, base: string): Promise<string> {
  const hash = createHash('sha256').update(JSON.stringify([SIZES, base, base && (await imageId(docker, base))]));
  for (const name of SOURCES) hash.update(readFileSync(packagePath(`images/${name}`)));
  return hash.digest('hex').slice(0, 16);
}

/** Copies the running Node, with npm and its headers, if it is one of Node's own builds, which run on any Debian. */
function copyOwnNode(target: string): boolean {
  mkdirSync(join(target, 'bin'), { recursive: true });
  const prefix = dirname(dirname(process.execPath));
  const variables = process.config.variables as Record<string, unknown>;
  const linksLibraries = Object.entries(variables).some(([name, on]) => name.startsWith('node_shared') && on === true);
  if (linksLibraries || !existsSync(join(prefix, 'lib/node_modules/npm'))) return false;
  cpSync(process.execPath, join(target, 'bin/node'));
  for (const folder of ['lib/node_modules/npm', 'include/node'].filter((each) => existsSync(join(prefix, each)))) {
    cpSync(join(prefix, folder), join(target, folder), { recursive: true, dereference: true });
  }
  for (const name of ['npm', 'npx'])
    symlinkSync(`../lib/node_modules/npm/bin/${name}-cli.js`, join(target, 'bin', name));
  return true;
}
