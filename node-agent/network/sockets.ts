// Finds which of a computer's processes made a connection.
import { createReadStream } from 'node:fs';
import { readdir, readlink } from 'node:fs/promises';
import { text } from 'node:stream/consumers';
import { Semaphore } from 'async-mutex';
import { inBatches } from '../../shared/batches.js';
import type { Peer } from './proxy-protocol.js';

// A computer can open any number of sockets and files, and must not keep the node agent busy with that.
const MOST_DESCRIPTORS = 2000;
const TABLE_BYTES = 512 * 1024;
/** For the whole node, since they share its few threads with every computer's files. */
const searches = new Semaphore(2);

/** The first of the processes that has the socket open. `pid` is that of the container's first process. */
export function holderOf(pid: number, peer: Peer, pids: number[]): Promise<number | undefined> {
  return searches.runExclusive(async () => {
    const sockets = await socketsAt(pid, peer);
    let left = sockets.length > 0 ? MOST_DESCRIPTORS : 0;
    for (const each of pids) {
      if (left <= 0) break;
      const descriptors = (await readdir(`/proc/${each}/fd`).catch(() => [])).slice(-left);
      left -= descriptors.length + 1;
      const targets = await inBatches(descriptors, (fd) => readlink(`/proc/${each}/fd/${fd}`).catch(() => ''));
      if (targets.some((target) => sockets.includes(target))) return each;
    }
    return undefined;
  });
}

/** As the links in /proc name them. */
async function socketsAt(pid: number, { protocol, port }: Peer): Promise<string[]> {
  const ending = `:${port.toString(16).toUpperCase().padStart(4, '0')}`;
  const read = (name: string): Promise<string> =>
    text(createReadStream(`/proc/${pid}/net/${name}`, { end: TABLE_BYTES })).catch(() => '');
  return (await Promise.all([protocol, `${protocol}6`].map(read)))
    .flatMap((table) => table.split('\n').filter((line) => line.includes(`${ending} `)))
    .map((line) => line.trim().split(/ +/))
    .flatMap((columns) => (columns[1]?.endsWith(ending) ? `socket:[${columns[9]}]` : []));
}
