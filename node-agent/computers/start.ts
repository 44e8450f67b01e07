// From a disk to a guest that answers, even if the computer has damaged the files that this needs.
import type { Size } from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { GUEST_RUNTIME } from '../../shared/guest-protocol.js';
import type { SetAside } from '../disks/disks.js';
import type { Host } from '../host.js';
import type { Boot } from '../boot/boot.js';
import type { ComputerRecord } from './record.js';

const POLL_MS = { least: 3, most: 50 };
/** Casulo's own, which no package of the computer's changes. */
const GUEST_FILES = [GUEST_RUNTIME, '/opt/node/bin/node'];
const SYSTEM_FOLDERS = ['/bin', '/etc', '/lib', '/lib64', '/opt', '/sbin', '/usr'];
const NO_GUEST = "The computer's guest did not start.";
/** runc's words for a program that is missing, and for a file in the place of a folder that it mounts on. */
const BAD_FILES = /\bexec\b|error mounting/;

/** The container ran and its guest ended, or the engine found nothing to run: the computer's files may be the cause. */
class Unbootable extends CasuloError {
  constructor(lastWords: string) {
    super('COMPUTER_FAILED', `${NO_GUEST} ${lastWords}`.trim());
  }
}

export interface Launch {
  image: string;
  limits: Size;
  newBoot: (pid: number) => Boot;
  /** Has the worker record how far the start has got. */
  report: (progress: Partial<Pick<ComputerRecord, 'pid' | 'firewall' | 'diskBytes' | 'crashed' | 'setAside'>>) => void;
}

/** If it throws anything but NODE_UNAVAILABLE, nothing runs on the disk. */
export async function startContainer(host: Host, record: Readonly<ComputerRecord>, launch: Launch): Promise<Boot> {
  const { id, boot, crashed } = record;
  const attempt = (): Promise<Boot> => startOnce(host, record, launch);
  if (boot === 0 && !record.environment) return attempt();
  const setAside = async (paths: string[]): Promise<SetAside | undefined> => {
    // An earlier start may have been cut short, and still have the disk.
    await host.engine.remove(id);
    const aside = await host.disks.setAside(id, paths);
    if (aside) launch.report({ setAside: aside.folder });
    if (aside)
      host.log.warn({ computerId: id, paths }, "set aside a computer's changes that may keep it from starting");
    return aside;
  };
  const retry = (): Promise<Boot | Unbootable> =>
    attempt().catch((error: unknown) => (error instanceof Unbootable ? error : Promise.reject(error as Error)));

  if (crashed) await setAside(GUEST_FILES);
  let outcome = await retry();
  if (!(outcome instanceof Unbootable)) return outcome;
  // Also the second chance for a start that failed by no fault of the files.
  await setAside(GUEST_FILES);
  outcome = await retry();
  if (!(outcome instanceof Unbootable)) return outcome;
  const earlier = record.setAside;
  const aside = await setAside(SYSTEM_FOLDERS);
  if (!aside) throw outcome;
  return attempt().catch(async (error: unknown) => {
    if (hasReason(error, 'NODE_UNAVAILABLE')) throw error;
    await aside.putBack();
    launch.report({ setAside: earlier });
    throw error;
  });
}

async function startOnce(
  host: Host,
  record: Readonly<ComputerRecord>,
  { image, limits, newBoot, report }: Launch,
): Promise<Boot> {
  const { engine, disks, clock, guestTimeoutMs } = host;
  const { id, terms, size, boot: boots } = record;
  let [pid, boot]: [number, Boot?] = [0];
  try {
    const root = await disks.prepare(id, image, terms.diskBytes);
    await engine.run(id, size, limits, root).catch((error: unknown) => {
      throw hasReason(error, 'COMPUTER_FAILED') && BAD_FILES.test(error.message)
        ? new Unbootable(error.message)
        : error;
    });
    report({ firewall: undefined, diskBytes: root.allowanceBytes });
    pid = (await engine.inspect(id))?.pid ?? 0;
    if (!pid) throw new Unbootable(await engine.lastWords(id));
    boot = newBoot(pid);
    await engine.setFirewall(id, terms.network);
    report({ pid, firewall: String(terms.network) });
    const since = clock.monotonic();
    // A slow boot means a busy host, which is looked at less often.
    const pause = (): Promise<void> =>
      clock.sleep(Math.min(POLL_MS.least + (clock.monotonic() - since) / 20, POLL_MS.most));
    for (const giveUpAt = since + guestTimeoutMs; !(await boot.connect()); await pause()) {
      if (boot.cgroup.guestKills() > 0)
        throw new CasuloError(
          'NO_CAPACITY',
          "Memory is short: the computer's host killed it as it started. Try again later.",
        );
      if (host.guestHasEnded(pid) || !boot.cgroup.sample()) throw new CasuloError('COMPUTER_FAILED', NO_GUEST);
      if (clock.monotonic() < giveUpAt) continue;
      // A slow host is no reason to touch its system's files, but the guest's own are set aside next time.
      const again = boots > 0 && !record.crashed;
      report({ crashed: true });
      throw new CasuloError(again ? 'UNAVAILABLE' : 'COMPUTER_FAILED', NO_GUEST);
    }
    return boot;
  } catch (error) {
    boot?.close(true);
    const died = pid > 0 && host.guestHasEnded(pid) && hasReason(error, 'COMPUTER_FAILED');
    const failure = died ? new Unbootable(await engine.lastWords(id)) : error;
    await engine.remove(id);
    throw failure;
  }
}
