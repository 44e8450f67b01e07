// A computer's proxy as its host sees it, and what a command learns from it.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { proxyFolders } from '../../node-agent/network/proxy-folder.js';

const FOLDERS = proxyFolders();

export const proxyFoldersOf = (computerId) =>
  readdirSync(FOLDERS).flatMap((name) => (name.startsWith(`${computerId}.`) ? join(FOLDERS, name) : []));

function commandOf(pid) {
  try {
    return readFileSync(`/proc/${pid}/cmdline`, 'utf8');
  } catch {
    return '';
  }
}

/** The ids of its listener and its proxy, if they run. */
export function proxyProcessesOf(computerId) {
  const own = readdirSync('/proc').filter((pid) => commandOf(pid).includes(`\0${FOLDERS}/${computerId}.`));
  const find = (isListener) => own.map(Number).find((pid) => commandOf(pid).includes('listen.pl') === isListener);
  return { listener: find(true), proxy: find(false) };
}

/** A command's refusals, each as [host, port, reason]. */
export const refusalsOf = ({ explanation }) =>
  explanation.refusals?.hosts.map(({ host, port, reason }) => [host, port, reason]) ?? [];

/** A command that sends a line over TCP, and prints the first line that comes back. */
export const sayTo = (host, port) =>
  `exec 3<>/dev/tcp/${host}/${port} && echo hello >&3 && read -r line <&3 && echo $line`;
