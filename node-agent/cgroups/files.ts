// The kernel's files, which vanish with their cgroup or process at any moment.
import { readFileSync, writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf } from '../../shared/errors.js';

/** One value from a file of `name value` lines. */
export function field(text: string, name: string): number {
  const at = `\n${text}`.indexOf(`\n${name} `);
  return at < 0 ? 0 : parseInt(text.slice(at + name.length + 1, at + name.length + 22), 10);
}

// Where pages are larger, spikes are underestimated.
const PAGE_BYTES = 4096;
const HUGE_PAGE_BYTES = 512 * PAGE_BYTES;

export function faultedBytes(faults: number, hugeFaults: number): number {
  return faults * PAGE_BYTES + hugeFaults * HUGE_PAGE_BYTES;
}

const GONE = new Set(['ENOENT', 'ENODEV', 'ESRCH']);

export function unlessGone<T>(step: () => T): T | undefined {
  try {
    return step();
  } catch (error) {
    if (GONE.has(errnoOf(error) ?? '')) return undefined;
    throw error;
  }
}

export function read(path: string): string {
  return unlessGone(() => readFileSync(path, 'utf8')) ?? '';
}

export function pidsIn(folder: string, file = 'cgroup.procs'): number[] {
  // A process from another pid namespace is listed as 0, which to kill(2) means the caller's own group.
  return read(join(folder, file))
    .split('\n')
    .map(Number)
    .filter((pid) => pid > 0);
}

export function innerPidOf(pid: number): number {
  return Number(/^NSpid:.*\t(\d+)$/m.exec(read(`/proc/${pid}/status`))?.[1]);
}

/** From a list such as `0-3,8`. */
export function parseCpus(list: string): number[] {
  return [...list.matchAll(/(\d+)(?:-(\d+))?/g)].flatMap(([, first, last = first]) =>
    Array.from({ length: Number(last) - Number(first) + 1 }, (_, at) => Number(first) + at),
  );
}

export function move(pid: number, folder: string): Promise<boolean> {
  return writeSlowly(join(folder, 'cgroup.procs'), String(pid));
}

/** For writes that take the kernel up to 10 ms, and so must not block the event loop. False if the file is gone. */
export async function writeSlowly(path: string, value: string): Promise<boolean> {
  try {
    await writeFile(path, value, { flag: 'r+' });
    return true;
  } catch (error) {
    if (GONE.has(errnoOf(error) ?? '')) return false;
    throw error;
  }
}

export function write(path: string, value: string): void {
  unlessGone(() => writeFileSync(path, value, { flag: 'r+' }));
}
