// A container's changes to its image are one folder of the overlay file system, in which a deletion is a device file
// and a replaced folder has an attribute. GNU tar carries both. Docker's own archives would cost a copy of the whole
// image for each computer, fill in sparse files, and take any file named .wh.* for a deletion.
import { type ChildProcessWithoutNullStreams, execFile, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdir, rm } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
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
const POSIX = ['--create', '--format=posix', '--sparse'];
const LISTED = ['--no-recursion', '--null', '--files-from=-'];
const HOLLOW_BELOW = 0.1;
const MOST_HOLLOW = 10_000;

/** The overlay's own folder, from the mount table of a process in the container. */
export function upperFolderIn(mountInfo: string): string | undefined {
  const folder = /^\S+ \S+ \S+ \S+ \/ .* - overlay \S+ (?:\S*,)?upperdir=(\/[^,\s]*)/m.exec(mountInfo)?.[1];
  return folder?.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
}

export function pack(folder: string, signal: AbortSignal): Bytes {
  return output(tar(folder, [...POSIX, '.'], signal));
}

/** In place of all that the folder held. */
export async function unpack(folder: string, archive: Bytes, signal: AbortSignal): Promise<void> {
  await rm(folder, { recursive: true });
  await mkdir(folder);
  const action = ['--extract', '--preserve-permissions', '--same-owner', '--delay-directory-restore'];
  await feed(tar(folder, [...action, '--ignore-zeros'], signal), archive);
  await promisify(execFile)('sync', ['--file-system', folder]);
}

/**
 * What `compare` reads. tar compares a hole byte by byte, and a file may have terabytes of them. So the files that are
 * mostly holes come first: a message for each name, an empty one, and one hash of them all. An archive of the rest follows.
 */
export async function* packForCheck(folder: string, signal: AbortSignal): Bytes {
  const hollow: Buffer[] = [];
  for await (const name of names(folder, 'hollow', signal)) {
    addHollow(hollow, name);
    yield name;
  }
  yield Buffer.alloc(0);
  yield await hashFiles(folder, hollow, signal);
  yield* output(tar(folder, [...POSIX, ...LISTED], signal), names(folder, 'solid', signal));
}

/** Compares each entry's type, contents, mode, owner, time and link. */
export async function compare(folder: string, check: Bytes, signal: AbortSignal): Promise<void> {
  const hollow: Buffer[] = [];
  let [name, rest] = await firstAndRest(check);
  for (; name?.length; [name, rest] = await firstAndRest(rest)) addHollow(hollow, Buffer.from(name));
  const [hash, archive] = await firstAndRest(rest);
  if (!hash || !(await hashFiles(folder, hollow, signal)).equals(hash)) throw failed('a sparse file differs');
  await feed(tar(folder, ['--compare', '--ignore-zeros'], signal), archive, true);
}

function addHollow(hollow: Buffer[], name: Buffer): void {
  if (hollow.push(name) > MOST_HOLLOW) throw failed(`there are over ${MOST_HOLLOW} large sparse files`);
  if (!/^\.\/(?!(.*\/)?\.\.\/)[^\0]{1,4095}\0$/s.test(name.toString('latin1')))
    throw failed('a name is not in the layer');
}

async function hashFiles(folder: string, hollow: Buffer[], signal: AbortSignal): Promise<Buffer> {
  // Unlike POSIX's, this format holds no access time and no process id.
  const action = ['--create', '--format=gnu', '--no-xattrs', '--sparse', ...LISTED];
  const hash = createHash('sha256');
  for await (const data of output(tar(folder, action, signal), hollow)) hash.update(data);
  return hash.digest();
}

/** Each ends in NUL, and may be any bytes. */
async function* names(folder: string, which: 'hollow' | 'solid', signal: AbortSignal): AsyncGenerator<Buffer> {
  // %S is the share of a file that is on disk.
  const words = ['.', '-type', 'f', '-size', '+1M', '-printf', '%S %p\\0', '-o', '-printf', '1 %p\\0'];
  let rest = '';
  for await (const data of output(start('find', words, folder, signal))) {
    const lines = (rest + Buffer.from(data).toString('latin1')).split('\0');
    rest = lines.pop() ?? '';
    for (const line of lines) {
      const hollow = parseFloat(line) < HOLLOW_BELOW;
      if (hollow === (which === 'hollow')) yield Buffer.from(`${line.slice(line.indexOf(' ') + 1)}\0`, 'latin1');
    }
  }
}

interface Tool {
  child: ChildProcessWithoutNullStreams;
  finished: Promise<void>;
  complain: (text: Buffer) => void;
}

async function* output(tool: Tool, input: Bytes | Buffer[] = []): Bytes {
  const fed = feed(tool, input);
  fed.catch(() => undefined);
  try {
    yield* tool.child.stdout as AsyncIterable<Buffer>;
    await fed;
  } finally {
    tool.child.kill('SIGKILL');
  }
}

async function feed(
  { child, finished, complain }: Tool,
  input: Bytes | Buffer[],
  complainsOnStdout = false,
): Promise<void> {
  if (complainsOnStdout) child.stdout.on('data', complain);
  const [ran, fed] = await Promise.allSettled([finished, pipeline(Readable.from(input), child.stdin)]);
  if (fed.status === 'rejected' && fed.reason instanceof CasuloError) throw fed.reason;
  if (ran.status === 'rejected') throw ran.reason;
  if (fed.status === 'rejected') throw failed(messageOf(fed.reason));
}

/** With --ignore-zeros it reads to the end of its input, rather than to the archive's end mark. */
function tar(folder: string, action: string[], signal: AbortSignal): Tool {
  return start('tar', ['--file=-', ...OPTIONS, ...action], folder, signal);
}

function start(program: string, words: string[], cwd: string, signal: AbortSignal): Tool {
  const child = spawn(program, words, { cwd, env: { PATH: process.env.PATH }, signal, killSignal: 'SIGKILL' });
  let complaints = '';
  const complain = (text: Buffer): void =>
    void (complaints = (complaints + text.toString()).slice(0, COMPLAINT_CHARACTERS));
  child.stderr.on('data', complain);
  child.on('error', (error) => complain(Buffer.from(error.message)));
  const finished = new Promise((resolve) => child.once('close', resolve)).then((code) => {
    // An attribute that cannot be set is only a warning to tar, and may be a deletion.
    if (code !== 0 || complaints) throw failed(complaints.trim() || `${program} was killed`);
  });
  finished.catch(() => undefined);
  return { child, finished, complain };
}

function failed(cause: string): CasuloError {
  return new CasuloError('MOVE_FAILED', `The files could not be copied: ${cause}`);
}
