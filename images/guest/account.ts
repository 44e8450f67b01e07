import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';

const WORKSPACE = '/workspace';
const NAME = 'user';

/** Who commands run as. The guest itself is root, so that their `kill -1` cannot reach it. */
export interface Account {
  name: string;
  uid: number;
  gid: number;
  groups: number[];
  home: string;
}

export const account = findAccount();

/** Relative paths start at the workspace. A folder really named `~` would be a trap for whoever removes it. */
export function absolute(path: string): string {
  return resolve(
    WORKSPACE,
    path.replace(/^~(?=\/|$)/, () => account.home),
  );
}

function findAccount(): Account {
  const entries = (path: string): string[][] =>
    readFileSync(path, 'utf8')
      .split('\n')
      .map((line) => line.split(':'));
  // Commands can edit these files, and the computer must start all the same.
  const [, , uid = '1000', gid = '1000', , home = '/home/user'] =
    entries('/etc/passwd').find(([name]) => name === NAME) ?? [];
  const groups = entries('/etc/group').flatMap(([, , id, members]) =>
    members?.split(',').includes(NAME) ? Number(id) : [],
  );
  return { name: NAME, uid: Number(uid), gid: Number(gid), groups, home };
}
