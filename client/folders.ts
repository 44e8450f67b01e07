// Whole folders travel as tar, which keeps modes, times and links.
import { once } from 'node:events';
import { mkdir, stat } from 'node:fs/promises';
import { isAbsolute } from 'node:path';
import * as tar from 'tar';
import { FileType } from '../shared/api.js';
import { CasuloError, messageOf, quoted } from '../shared/errors.js';
import type { Workspace } from './workspace.js';

const COMPLAINT_CHARACTERS = 2000;

export async function copyIn(workspace: Workspace, local: string, path: string): Promise<void> {
  if (!(await stat(local)).isDirectory()) throw new CasuloError('NOT_A_FOLDER', `${quoted(local)} is not a folder.`);
  await workspace.makeFolder(path);
  const archive = tar.create({ cwd: local, strict: true }, ['.']);
  // It starts reading at once, and tells a failure again to whoever reads it later.
  archive.on('error', () => undefined);
  const line = 'tar --extract --preserve-permissions --no-overwrite-dir --warning=no-timestamp';
  const { exitCode, stderr, explanation } = await workspace.exec(line, { cwd: path, stdin: archive });
  if (exitCode !== 0) throw failed(stderr || explanation.message);
}

/** Returns the entries that were left out. The archive is the computer's word, so nothing in it may reach outside `local`. */
export async function copyOut(workspace: Workspace, path: string, local: string): Promise<string[]> {
  if ((await workspace.stat(path, { followLinks: true })).type !== FileType.FOLDER) {
    throw new CasuloError('NOT_A_FOLDER', `${quoted(path)} is not a folder.`);
  }
  await mkdir(local, { recursive: true });
  const command = await workspace.spawn('tar --create --format=pax .', { cwd: path });
  const skipped: string[] = [];
  let complaints = '';
  let localFailure: string | undefined;
  async function* archive(): AsyncGenerator<Buffer> {
    for await (const { stream, data } of command.bytes()) {
      if (stream === 'stdout') yield Buffer.from(data.buffer, data.byteOffset, data.byteLength);
      else if (complaints.length < COMPLAINT_CHARACTERS) complaints += Buffer.from(data).toString();
    }
  }
  const unpack = tar.extract({
    cwd: local,
    preserveOwner: false,
    filter(name, entry) {
      // Root on this machine would otherwise make a set-uid program of the computer's choosing.
      if (entry.mode) entry.mode &= 0o777;
      // The library would make such a link relative, and so point it elsewhere.
      if ('linkpath' in entry && isAbsolute(entry.linkpath ?? '')) return !skipped.push(name);
      return name !== './';
    },
    onwarn(_, message, data) {
      if ('errno' in data) localFailure ??= messageOf(message);
      else skipped.push((data as { entry?: { path: string } }).entry?.path ?? messageOf(message));
    },
  });
  try {
    // It is no Node stream: it finishes at the archive's end mark, which is before the last byte.
    let over = false;
    const unpacked = once(unpack, 'finish').finally(() => (over = true));
    unpacked.catch(() => undefined);
    for await (const data of archive())
      if (!over && !unpack.write(data)) await Promise.race([once(unpack, 'drain'), unpacked]);
    if (!over) unpack.end();
    if ((await command.wait()).exitCode <= 1) await unpacked;
  } catch (error) {
    await command.kill().catch(() => undefined);
    command.detach();
    throw error instanceof CasuloError ? error : failed(complaints || messageOf(error));
  }
  const { exitCode, explanation } = await command.wait();
  if (localFailure) throw failed(localFailure);
  if (command.skippedBytes > 0) throw failed('part of the folder was lost while the connection was down');
  // GNU tar exits with 1 when a file changed as it was read.
  if (exitCode > 1) throw failed(complaints || explanation.message);
  return skipped;
}

function failed(cause: string): CasuloError {
  return new CasuloError(
    'FILE_FAILED',
    `The folder was not copied whole: ${cause.slice(0, COMPLAINT_CHARACTERS).trim()}`,
  );
}
