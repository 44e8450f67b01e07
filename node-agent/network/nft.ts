import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync, unlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { TOOL_ENV } from '../system/tools.js';

const TIMEOUT_MS = 30_000;

/** Works with the network namespace of a container's first process, and never with any other. */
export async function withNamespace<T>(
  pid: number,
  containerId: string,
  work: (namespace: number) => Promise<T>,
): Promise<T> {
  const namespace = openSync(`/proc/${pid}/ns/net`, 'r');
  try {
    // Checked after the opening, since the number may have gone to a process of the host.
    if (!readFileSync(`/proc/${pid}/cgroup`, 'utf8').includes(containerId)) throw new Error('it has stopped');
    return await work(namespace);
  } finally {
    closeSync(namespace);
  }
}

/** Runs nft's commands there. Returns what they list, in JSON. */
export function nftIn(namespace: number, commands: string): Promise<string> {
  return nft('nsenter', ['--net=/proc/self/fd/3'], commands, namespace);
}

/** Throws unless this host can set such rules. */
export async function tryRules(rules: string): Promise<void> {
  await nft('unshare', ['--net'], rules);
}

async function nft(wrapper: string, flags: string[], commands: string, namespace?: number): Promise<string> {
  // Some builds of nft refuse a socket, which is what Node's pipes are. With no name, the file outlives no crash.
  const path = join(tmpdir(), `casulo-${randomUUID()}.nft`);
  const file = openSync(path, 'wx', 0o600);
  try {
    unlinkSync(path);
    writeFileSync(file, commands);
    const child = spawn(wrapper, [...flags, 'nft', '--json', '-f', '/proc/self/fd/4'], {
      env: TOOL_ENV,
      stdio: ['ignore', 'pipe', 'pipe', namespace ?? 'ignore', file],
      timeout: TIMEOUT_MS,
    });
    const [listed, complaint, [code]] = await Promise.all([
      child.stdout && text(child.stdout),
      child.stderr && text(child.stderr),
      once(child, 'close') as Promise<[number]>,
    ]);
    if (code !== 0) throw new Error(complaint?.split('\n')[0] || 'nft did not finish');
    return listed ?? '';
  } finally {
    closeSync(file);
  }
}
