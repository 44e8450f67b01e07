// A container's changes to its image are one folder of the overlay file system, in which a deletion is a device file
// and a replaced folder has an attribute. GNU tar carries both. Docker's own archives would cost a copy of the whole
// image for each computer, fill in sparse files, and take any file named .wh.* for a deletion.
import { type ChildProcessWithoutNullStreams, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, rm } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import { CasuloError } from '../../shared/errors.js';
import type { Bytes } from './cargo.js';

const COMPLAINT_CHARACTERS = 500;
/** Attributes that describe this host's disks or policy, not the files. */
const LOCAL_ATTRIBUTES = ['origin', 'impure', 'nlink', 'uuid'].map((name) => `trusted.overlay.${name}`);
const OPTIONS = [
  ...['--numeric-owner', '--blocking-factor=256', '--xattrs', '--xattrs-include=*'],
  ...[...LOCAL_ATTRIBUTES, 'security.selinux'].map((name) => `--xattrs-exclude=${name}`),
  // Sockets die with their processes, and a file may have any time.
  ...['--warning=no-file-ignored', '--warning=no-timestamp'],
];

/** The overlay's own folder, from the mount table of a process in the container. */
export function upperFolderIn(mountInfo: string): string | undefined {
  const folder = /^\S+ \S+ \S+ \S+ \/ .* - overlay \S+ (?:\S*,)?upperdir=(\/[^,\s]*)/m.exec(mountInfo)?.[1];
  return folder?.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
}

export async function* pack(folder: string, signal: AbortSignal): Bytes {
  const { child, finished } = tar(folder, ['--create', '--format=posix', '--sparse', '.'], 'stderr');
  const stop = (): void => void child.kill('SIGKILL');
  signal.addEventListener('abort', stop);
  try {
    yield* child.stdout as AsyncIterable<Buffer>;
    await finished;
  } finally {
    signal.removeEventListener('abort', stop);
    stop();
  }
}

/** In place of all that the folder held. */
export async function unpack(folder: string, archive: Bytes): Promise<void> {
  await rm(folder, { recursive: true });
  await mkdir(folder);
  await feed(folder, ['--extract', '--preserve-permissions', '--same-owner', '--delay-directory-restore'], archive);
  await promisify(execFile)('sync', ['--file-system', folder]);
}

/** Compares each entry's type, contents, mode, owner, time and link. */
export function compare(folder: string, archive: Bytes): Promise<void> {
  return feed(folder, ['--compare'], archive);
}

async function feed(folder: string, action: string[], archive: Bytes): Promise<void> {
  // With this it reads to the end of its input, rather than to the archive's end mark.
  const { child, finished } = tar(folder, [...action, '--ignore-zeros'], 'both');
  const [ran, fed] = await Promise.allSettled([finished, pipeline(Readable.from(archive), child.stdin)]);
  if (fed.status === 'rejected' && fed.reason instanceof CasuloError) throw fed.reason;
  if (ran.status === 'rejected') throw ran.reason;
  if (fed.status === 'rejected') throw fed.reason;
}

function tar(
  folder: string,
  action: string[],
  complainsOn: 'stderr' | 'both',
): { child: ChildProcessWithoutNullStreams; finished: Promise<void> } {
  const child = spawn('tar', ['--file=-', '--directory', folder, ...OPTIONS, ...action], {
    env: { PATH: process.env.PATH },
  });
  let complaints = '';
  for (const stream of complainsOn === 'both' ? [child.stdout, child.stderr] : [child.stderr]) {
    stream.on('data', (text: Buffer) => (complaints = (complaints + text.toString()).slice(0, COMPLAINT_CHARACTERS)));
  }
  const finished = once(child, 'close').then(([code]) => {
    // An attribute that cannot be set is only a warning to tar, and may be a deletion.
    if (code !== 0 || complaints)
      throw new CasuloError('MOVE_FAILED', `The files could not be copied: ${complaints.trim() || 'tar was killed'}`);
  });
  finished.catch(() => undefined);
  return { child, finished };
}
