import { randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { errnoOf } from '../shared/errors.js';
import type { Files } from './files.js';

/**
 * Copies a driver's files to the computer. A page reads a file only when it needs it, which may be after the driver
 * has left, so a copy is removed only once its page is known to be closed.
 */
export class CdpUploads {
  /** The folders of copies, by the session that was given them. */
  private readonly folders = new Map<string | undefined, string[]>();
  private readonly closingTargets = new Set<string>();

  constructor(
    private readonly files: Files,
    private readonly closed: AbortSignal,
  ) {}

  /** Where the computer has them. A path that this machine lacks is taken for one of the computer's. */
  async send(paths: string[], sessionId: string | undefined): Promise<string[]> {
    const folder = `/tmp/casulo-uploads/${randomUUID()}`;
    const sent: string[] = [];
    try {
      for (const path of paths) {
        const target = (await this.isLocal(path)) ? `${folder}/${sent.length}/${basename(path)}` : path;
        if (target !== path) await this.copy(path, target);
        sent.push(target);
      }
    } catch (error) {
      await this.remove(folder);
      throw error;
    }
    this.folders.set(sessionId, [...(this.folders.get(sessionId) ?? []), folder]);
    return sent;
  }

  expectClose(targetId: string): void {
    if (this.folders.size > 0) this.closingTargets.add(targetId);
  }

  /** A session also detaches from a page that stays open. */
  detached(sessionId: string, targetId: string): void {
    if (this.closingTargets.has(targetId))
      for (const folder of this.folders.get(sessionId) ?? []) void this.remove(folder);
    this.folders.delete(sessionId);
    if (this.folders.size === 0) this.closingTargets.clear();
  }

  private async isLocal(path: string): Promise<boolean> {
    try {
      await stat(path);
      return true;
    } catch (local) {
      await this.files.stat(path).catch((remote: unknown) => {
        throw errnoOf(local) === 'ENOENT' ? remote : local;
      });
      return false;
    }
  }

  private async copy(path: string, target: string): Promise<void> {
    const found = await stat(path);
    if (found.isFile()) await this.files.writeFile(target, createReadStream(path, { signal: this.closed }));
    if (!found.isDirectory()) return;
    await this.files.makeFolder(target);
    for (const name of await readdir(path)) await this.copy(join(path, name), `${target}/${name}`);
  }

  private async remove(folder: string): Promise<void> {
    await this.files.remove(folder, { recursive: true }).catch(() => undefined);
  }
}
