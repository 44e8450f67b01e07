import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync, unlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { TOOL_ENV } from '../system/tools.js';

const TIMEOUT_MS = 30_000;

/** Sets the rules in the network namespace of a container's first process, and never in any other. */
export async function setRules(pid: number, containerId: string, rules: string): Promise<void> {
  let namespace: number | undefined;
  try {
    namespace = openSync(`/proc/${pid}/ns/net`, 'r');
    // Checked after the opening, since the number may have gone to a process of the host.
    if (!readFileSync(`/proc/${pid}/cgroup`, 'utf8').includes(containerId)) throw new Error('it has stopped');
    await nft('nsenter', ['--net=/proc/self/fd/3'], rules, namespace);
  } catch (error) {
    throw new CasuloError(
      'COMPUTER_FAILED',
      `The computer does not run, since its network rules could not be set: ${messageOf(error)}. Run "casulo doctor" on its host.`,
    );
  } finally {
    if (namespace !== undefined) closeSync(namespace);
  }
}

/** Throws unless this host can set such rules. */
export function tryRules(rules: string): Promise<void> {
  return nft('unshare', ['--net'], rules);
}

async function nft(wrapper: string, flags: string[], rules: string, namespace?: number): Promise<void> {
  // Some builds of nft refuse a socket, which is what Node's pipes are. With no name, the file outlives no crash.
  const path = join(tmpdir(), `casulo-${randomUUID()}.nft`);
  const file = openSync(path, 'wx', 0o600);
  try {
    unlinkSync(path);
    writeFileSync(file, rules);
    const child = spawn(wrapper, [...flags, 'nft', '-f', '/proc/self/fd/4'], {
      env: TOOL_ENV,
      stdio: ['ignore', 'ignore', 'pipe', namespace ?? 'ignore', file],
      timeout: TIMEOUT_MS,
    });
    const [complaint, [code]] = await Promise.all([
      child.stderr && text(child.stderr),
      once(child, 'close') as Promise<[number]>,
    ]);
    if (code !== 0) throw new Error(complaint?.split('\n')[0] || 'nft did not finish');
  } finally {
    closeSync(file);
  }
}
