// What /proc says of a command's processes.
import { readFile } from 'node:fs/promises';
import { Shortage } from '../../shared/guest-protocol.js';
import type { OwnLimit } from '../processes/table.js';
import { limitsIn } from './runtimes.js';

/** Off the event loop, since these reads wait for a lock on the process's memory. None once it has ended. */
export async function limitsOf(pid: number): Promise<OwnLimit[]> {
  const text = (file: string): Promise<string> => readFile(`/proc/${pid}/${file}`, 'latin1').catch(() => '');
  const limits = limitsIn(`${await text('environ')} ${await text('cmdline')}`);
  const bytes = Number(/^Max address space +(\d+)/m.exec(await text('limits'))?.[1]);
  return Number.isSafeInteger(bytes) ? [...limits, { shortage: Shortage.ALLOCATION, bytes }] : limits;
}
