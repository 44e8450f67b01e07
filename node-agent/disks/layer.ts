// Copies a container's changes to its image. They are one folder of the overlay file system, in which a deletion is a
// device file and a replaced folder has an attribute. GNU tar carries both. Docker's own archives would fill in sparse
// files, and take any file named .wh.* for a deletion.
import { CasuloError } from '../../shared/errors.js';
import { type Bytes, readFrom, sha256Of, type ToolOptions, writeTo } from '../system/tools.js';

/** Attributes that describe this host's disks or policy, not the files. */
const LOCAL_ATTRIBUTES = ['origin', 'impure', 'nlink', 'uuid'].map((name) => `trusted.overlay.${name}`);
export const TAR = [
  ...['tar', '--file=-', '--numeric-owner', '--blocking-factor=256', '--xattrs', '--xattrs-include=*'],
  ...[...LOCAL_ATTRIBUTES, 'security.selinux'].map((name) => `--xattrs-exclude=${name}`),
  // Sockets die with their processes, and a file may have any time.
  ...['--warning=no-file-ignored', '--warning=no-timestamp'],
];
/** With --ignore-zeros it reads to the end of its input, rather than to the archive's end mark. */
export const EXTRACT = [
  '--extract',
  '--preserve-permissions',
  '--same-owner',
  '--delay-directory-restore',
  '--ignore-zeros',
];
const CREATE = ['--create', '--format=posix', '--sparse'];
const LISTED = ['--no-recursion', '--null', '--files-from=-'];
const HOLLOW_BELOW = 0.1;

/** An attribute that cannot be set is only a warning to tar, and may be a deletion. */
const within = (cwd: string, signal?: AbortSignal): ToolOptions => ({ cwd, signal, silent: true });

export function pack(folder: string, signal?: AbortSignal): Bytes {
  return readFrom([...TAR, ...CREATE, '.'], within(folder, signal));
}

export function unpack(folder: string, archive: Bytes, signal?: AbortSignal): Promise<void> {
  return writeTo([...TAR, ...EXTRACT], within(folder, signal), archive);
}

/**
 * Throws unless the copy has each entry's type, contents, mode, owner, time and link. tar compares a hole byte by byte,
 * and a file may have terabytes of them, so the files that are mostly holes are hashed instead.
 */
export async function compare(source: string, copy: string, signal?: AbortSignal): Promise<void> {
  // Unlike POSIX's, this format holds no access time and no process id.
  const action = ['--create', '--format=gnu', '--no-xattrs', '--sparse', ...LISTED];
  const hash = (folder: string): Promise<Buffer> =>
    sha256Of(readFrom([...TAR, ...action], within(folder, signal), names(source, 'hollow', signal)));
  if (!(await hash(source)).equals(await hash(copy)))
    throw new CasuloError('COMPUTER_FAILED', 'The copy of a sparse file differs.');
  const solid = readFrom([...TAR, ...CREATE, ...LISTED], within(source, signal), names(source, 'solid', signal));
  await writeTo([...TAR, '--compare', '--ignore-zeros'], within(copy, signal), solid);
}

/** Each ends in NUL, and may be any bytes. */
async function* names(folder: string, which: 'hollow' | 'solid', signal?: AbortSignal): AsyncGenerator<Buffer> {
  // %S is the share of a file that is on disk.
  const words = ['find', '.', '-type', 'f', '-size', '+1M', '-printf', '%S %p\\0', '-o', '-printf', '1 %p\\0'];
  let rest = '';
  for await (const data of readFrom(words, within(folder, signal))) {
    const lines = (rest + Buffer.from(data).toString('latin1')).split('\0');
    rest = lines.pop() ?? '';
    for (const line of lines) {
      const hollow = parseFloat(line) < HOLLOW_BELOW;
      if (hollow === (which === 'hollow')) yield Buffer.from(`${line.slice(line.indexOf(' ') + 1)}\0`, 'latin1');
    }
  }
}

/** A user namespace has 65,536 ids, and a file of any other owner could never be deleted. It becomes nobody's. */
export async function mapOwners(folder: string, signal?: AbortSignal): Promise<void> {
  const give = (test: string, owner: string): string[] => [test, '+65535', '-execdir', 'chown', '-h', owner, '{}', '+'];
  // find refuses -execdir if the PATH has a relative folder.
  const find = ['env', 'PATH=/usr/bin:/bin', 'find', '.', ...give('-uid', '65534'), ',', ...give('-gid', ':65534')];
  await writeTo(find, within(folder, signal), []);
}
