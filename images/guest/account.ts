import { readFileSync } from 'node:fs';

export const WORKSPACE = '/workspace';

/** Who commands run as. The guest itself is root, so that their `kill -1` cannot reach it. */
export interface Account {
  name: string;
  uid: number;
  gid: number;
  home: string;
}

export function findAccount(): Account {
  const line = readFileSync('/etc/passwd', 'utf8')
    .split('\n')
    .find((entry) => entry.startsWith('user:'));
  // Commands can edit that file, and the computer must start all the same.
  const [, , uid = '1000', gid = '1000', , home = '/home/user'] = line?.split(':') ?? [];
  return { name: 'user', uid: Number(uid), gid: Number(gid), home };
}
