// Whole folders travel as tar, which keeps modes, times and links.
import { mkdir, stat } from 'node:fs/promises';
import { FileType } from '../shared/api.js';
import { CasuloError, messageOf, quoted } from '../shared/errors.js';
import { nameToBytes } from '../shared/file-names.js';
import type { Command, Outcome } from './command.js';
import type { Data } from './data.js';
import type { Files } from './files.js';
import { pack } from './pack.js';
import { ARCHIVE_COMMAND, unpack } from './unpack.js';

const COMPLAINT_CHARACTERS = 2000;

interface Workspace extends Files {
  exec(line: string, options: { cwd: string; stdin: Data }): Promise<Outcome & { stderr: string }>;
  spawn(line: string, options: { cwd: string }): Promise<Command>;
}

export async function copyIn(workspace: Workspace, local: string, path: string): Promise<void> {
  const root = nameToBytes(local);
  if (!(await stat(root)).isDirectory()) throw new CasuloError('NOT_A_FOLDER', `${quoted(local)} is not a folder.`);
  await workspace.makeFolder(path);
  const line = 'tar --extract --preserve-permissions --no-overwrite-dir --warning=no-timestamp';
  const { exitCode, stderr, explanation } = await workspace.exec(line, { cwd: path, stdin: pack(root) });
  if (exitCode !== 0) throw failed(stderr || explanation.message);
}

/** Returns the entries that were left out. */
export async function copyOut(workspace: Workspace, path: string, local: string): Promise<string[]> {
  if ((await workspace.stat(path, { followLinks: true })).type !== FileType.FOLDER) {
    throw new CasuloError('NOT_A_FOLDER', `${quoted(path)} is not a folder.`);
  }
  await mkdir(nameToBytes(local), { recursive: true });
  const command = await workspace.spawn(ARCHIVE_COMMAND, { cwd: path });
  let complaints = '';
  async function* archive(): AsyncGenerator<Buffer> {
    for await (const { stream, data } of command.bytes()) {
      if (command.skippedBytes > 0) throw failed('part of the folder was lost while the connection was down');
      if (stream === 'stdout') yield Buffer.from(data.buffer, data.byteOffset, data.byteLength);
      else if (complaints.length < COMPLAINT_CHARACTERS) complaints += Buffer.from(data).toString();
    }
    const { exitCode, explanation } = await command.wait();
    // GNU tar exits with 1 when a file changed as it was read.
    if (exitCode > 1) throw failed(complaints || explanation.message);
  }
  try {
    return await unpack(archive(), local);
  } catch (error) {
    await command.kill().catch(() => undefined);
    command.detach();
    throw error instanceof CasuloError ? error : failed(messageOf(error));
  }
}

function failed(cause: string): CasuloError {
  return new CasuloError(
    'FILE_FAILED',
    `The folder was not copied whole: ${cause.slice(0, COMPLAINT_CHARACTERS).trim()}`,
  );
}
