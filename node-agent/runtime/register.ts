// Gives the host's Docker the runtime. All installations on a host share one copy, which only root can change.
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  rmSync,
  statSync,
} from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import type Docker from 'dockerode';
import { systemClock as clock } from '../../shared/clock.js';
import { messageOf, SetupError } from '../../shared/errors.js';
import { read, unlessGone } from '../cgroups/files.js';
import { writeDurably } from '../system/files.js';
import { withRuntime } from './daemon-json.js';
import { RUNTIME_NAME, RUNTIME_SOURCE } from './starts.js';

const RUNTIME_PATH = '/usr/local/libexec/casulo/runtime';
const USUAL_CONFIG = '/etc/docker/daemon.json';
const RELOAD = { mostMs: 20_000, lookMs: 50 };

interface Info {
  DockerRootDir: string;
  Runtimes?: Record<string, { path?: string }>;
}

interface Registration {
  pid: number;
  config: string;
  /** Unset if there is no such file. */
  before?: Buffer;
  after: string;
}

/** Returns what it changed, in sentences. If it throws, Docker's settings are as they were. */
export async function registerRuntime(docker: Docker): Promise<string[]> {
  const registration = await planRegistration(docker);
  const changes = (await installRuntime()) ? [`Installed Casulo's Docker runtime as ${RUNTIME_PATH}.`] : [];
  if (!registration) return changes;
  const { pid, config, before, after } = registration;
  const mode = before ? statSync(config).mode : 0o644;
  const changed = after !== new TextDecoder().decode(before);
  const backup = before && changed && `${config}.before-casulo-${new Date().toISOString().replace(/\W|\.\d+/g, '')}`;
  try {
    mkdirSync(dirname(config), { recursive: true });
    if (backup) await writeDurably(backup, before, mode);
    if (changed) await writeDurably(config, after, mode);
  } catch (error) {
    throw conflict(config, `it cannot be written (${messageOf(error)})`);
  }
  process.kill(pid, 'SIGHUP');
  for (const giveUpAt = clock.monotonic() + RELOAD.mostMs; !(await isRegistered(docker));) {
    await clock.sleep(RELOAD.lookMs);
    if (clock.monotonic() < giveUpAt) continue;
    if (backup) await writeDurably(config, before, mode);
    if (changed) rmSync(backup || config);
    throw conflict(config, "Docker did not take it when reloaded (Docker's own log says why)");
  }
  const kept = backup ? ` The file as it was is ${backup}.` : '';
  return [
    ...changes,
    `Added the runtime "${RUNTIME_NAME}" to ${config}, and reloaded Docker, whose containers run on.${kept}`,
  ];
}

/** Undefined if Docker has the runtime already. Throws if it cannot be added. */
export async function planRegistration(docker: Docker): Promise<Registration | undefined> {
  if (await isRegistered(docker)) return undefined;
  const pid = findDockerd(((await docker.info()) as Info).DockerRootDir);
  const { values } = parseArgs({
    args: read(`/proc/${pid}/cmdline`).split('\0'),
    options: { 'config-file': { type: 'string' } },
    strict: false,
  });
  const named = resolve(readlinkSync(`/proc/${pid}/cwd`), String(values['config-file'] ?? USUAL_CONFIG));
  const config = existsSync(named) ? realpathSync(named) : named;
  try {
    // With runtimes in both places, Docker would refuse its next start.
    if (values['add-runtime'])
      throw new Error('Docker takes its runtimes from --add-runtime, and refuses to have both');
    const before = unlessGone(() => readFileSync(config));
    return { pid, config, before, after: withRuntime(new TextDecoder().decode(before), RUNTIME_NAME, RUNTIME_PATH) };
  } catch (error) {
    throw conflict(config, messageOf(error));
  }
}

function conflict(config: string, why: string): SetupError {
  return new SetupError(
    `Casulo needs its runtime in Docker, and left ${config} as it was, because ${why}. ` +
      `Mend that and try again, or give Docker the runtime "${RUNTIME_NAME}" with the path ${RUNTIME_PATH} yourself.`,
  );
}

async function isRegistered(docker: Docker): Promise<boolean> {
  return ((await docker.info()) as Info).Runtimes?.[RUNTIME_NAME]?.path === RUNTIME_PATH;
}

/** A host may run several, and under systemd the socket's peer is not the engine. Each keeps this file open. */
function findDockerd(rootDir: string): number {
  const own = join(rootDir, 'volumes/metadata.db');
  const opens = (pid: string): boolean =>
    (unlessGone(() => readdirSync(`/proc/${pid}/fd`)) ?? []).some(
      (fd) => unlessGone(() => readlinkSync(`/proc/${pid}/fd/${fd}`)) === own,
    );
  const pid = readdirSync('/proc').find(
    (each) => /^\d+$/.test(each) && read(`/proc/${each}/comm`) === 'dockerd\n' && opens(each),
  );
  if (pid) return Number(pid);
  throw new SetupError("Casulo cannot find the Docker engine's process on this host. It needs this host's own engine.");
}

/** A newer runtime also serves older node agents, so it is never replaced by an older one. */
async function installRuntime(): Promise<boolean> {
  const versionOf = (text: string): number => Number(/runtime, version (\d+)/.exec(text)?.[1] ?? 0);
  const [ours, installed] = [readFileSync(RUNTIME_SOURCE, 'utf8'), read(RUNTIME_PATH)];
  try {
    mkdirSync(dirname(RUNTIME_PATH), { recursive: true, mode: 0o755 });
    for (let folder = dirname(RUNTIME_PATH); folder !== '/'; folder = dirname(folder)) {
      const { uid, gid, mode } = statSync(folder);
      if (uid !== 0 || mode & (gid === 0 ? 0o002 : 0o022)) throw new Error(`others than root can write to ${folder}`);
    }
    if (ours === installed || versionOf(installed) > versionOf(ours)) return false;
    await writeDurably(RUNTIME_PATH, ours, 0o755);
    return true;
  } catch (error) {
    throw new SetupError(
      `Docker runs ${RUNTIME_PATH} as root, and Casulo cannot install it there: ${messageOf(error)}.`,
    );
  }
}
