// From a container that does not run to a guest that answers, even if the computer has damaged the files that this needs.
import { CasuloError, hasReason } from '../../shared/errors.js';
import { GUEST_RUNTIME } from '../../shared/guest-protocol.js';
import type { SetAside } from '../disk/disk.js';
import type { Host } from '../host.js';
import type { Boot } from './boot.js';
import type { Journal } from './journal.js';

const POLL_MS = 5;
/** Casulo's own, which no package of the computer's changes. */
const GUEST_FILES = [GUEST_RUNTIME, '/opt/node/bin/node'];
const SYSTEM_FOLDERS = ['/bin', '/etc', '/lib', '/lib64', '/opt', '/sbin', '/usr'];

/** The container ran and its guest ended, or the engine found nothing to run: the computer's files may be the cause. */
class Unbootable extends CasuloError {
  constructor(computerId: string) {
    super(
      'COMPUTER_FAILED',
      `The computer's guest did not start. On its host, "docker logs casulo-${computerId}" may say why.`,
    );
  }
}

/** If it throws anything but NODE_UNAVAILABLE, nothing runs in the container. */
export async function startContainer(host: Host, journal: Journal, newBoot: (pid: number) => Boot): Promise<Boot> {
  const { id, layer, boot, crashed } = journal.record;
  const attempt = (): Promise<Boot> => startOnce(host, journal, newBoot);
  if (!layer || boot === 0) return attempt();
  const setAside = async (paths: string[]): Promise<SetAside | undefined> => {
    // An earlier start may have been cut short, and whatever runs could turn a folder into a link to the host.
    await host.engine.kill(id);
    const aside = host.disk.setAside(layer, paths);
    if (aside) journal.update({ setAside: aside.folder });
    if (aside)
      host.log.warn({ computerId: id, paths }, "set aside a computer's changes that may keep it from starting");
    return aside;
  };
  const retry = (): Promise<Boot | undefined> =>
    attempt().catch((error: unknown) => (error instanceof Unbootable ? undefined : Promise.reject(error as Error)));

  if (crashed) await setAside(GUEST_FILES);
  let started = await retry();
  if (started) return started;
  // Also the second chance for a start that failed by no fault of the files.
  await setAside(GUEST_FILES);
  started = await retry();
  if (started) return started;
  const earlier = journal.record.setAside;
  const aside = await setAside(SYSTEM_FOLDERS);
  if (!aside) throw new Unbootable(id);
  return attempt().catch((error: unknown) => {
    if (hasReason(error, 'NODE_UNAVAILABLE')) throw error;
    aside.putBack();
    journal.update({ setAside: earlier });
    throw error;
  });
}

async function startOnce(host: Host, journal: Journal, newBoot: (pid: number) => Boot): Promise<Boot> {
  const { engine, clock, guestTimeoutMs } = host;
  const { id, terms, boot: boots, layer } = journal.record;
  await engine.start(id).catch((error: unknown) => {
    throw hasReason(error, 'COMPUTER_FAILED') && /\bexec\b/.test(error.message) ? new Unbootable(id) : error;
  });
  journal.update({ earlierCpuSeconds: journal.cpuSeconds, bootCpuSeconds: 0, guestKills: 0, fenced: undefined });
  const pid = (await engine.inspect(id))?.pid;
  if (!pid) throw new Unbootable(id);
  try {
    const boot = newBoot(pid);
    await engine.fence(id, terms.network, boots === 0);
    // Some engines say this only of a container that runs, and the computer may never boot again.
    journal.update({ pid, fenced: String(terms.network), layer: layer ?? (await engine.layerOf(id)) });
    for (const giveUpAt = clock.monotonic() + guestTimeoutMs; !(await boot.connect()); await clock.sleep(POLL_MS)) {
      if (boot.cgroup.guestKills() > 0)
        throw new CasuloError(
          'NO_CAPACITY',
          "Memory is short: the computer's host killed it as it started. Try again later.",
        );
      if (host.guestHasEnded(pid) || !boot.cgroup.sample()) throw new Unbootable(id);
      if (clock.monotonic() < giveUpAt) continue;
      // A slow host is no reason to touch its system's files, but the guest's own are set aside next time.
      const again = boots > 0 && !journal.record.crashed;
      journal.update({ crashed: true });
      throw new CasuloError(again ? 'UNAVAILABLE' : 'COMPUTER_FAILED', new Unbootable(id).message);
    }
    return boot;
  } catch (error) {
    const died = host.guestHasEnded(pid);
    await engine.kill(id);
    throw died && hasReason(error, 'COMPUTER_FAILED') ? new Unbootable(id) : error;
  }
}
