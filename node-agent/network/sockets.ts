// Finds which of a computer's processes made a connection.
import { readdir, readFile, readlink } from 'node:fs/promises';
import type { Peer } from './proxy-protocol.js';

/** A computer can open any number, and must not keep the node agent busy with that. */
const MOST_DESCRIPTORS = 2000;

/** The first of the processes that has the socket open. `pid` is that of the container's first process. */
export async function holderOf(pid: number, { protocol, port }: Peer, pids: number[]): Promise<number | undefined> {
  const tables = await Promise.all(
    [protocol, `${protocol}6`].map((name) => readFile(`/proc/${pid}/net/${name}`, 'latin1').catch(() => '')),
  );
  const ending = `:${port.toString(16).toUpperCase().padStart(4, '0')}`;
  const sockets = tables
    .flatMap((table) => table.split('\n').filter((line) => line.includes(`${ending} `)))
    .map((line) => line.trim().split(/ +/))
    .flatMap((columns) => (columns[1]?.endsWith(ending) ? `socket:[${columns[9]}]` : []));
  let left = sockets.length > 0 ? MOST_DESCRIPTORS : 0;
  for (const each of pids) {
    if (left <= 0) break;
    const descriptors = (await readdir(`/proc/${each}/fd`).catch(() => [])).slice(-left);
    left -= descriptors.length + 1;
    const targets = await Promise.all(descriptors.map((fd) => readlink(`/proc/${each}/fd/${fd}`).catch(() => '')));
    if (targets.some((target) => sockets.includes(target))) return each;
  }
  return undefined;
}
