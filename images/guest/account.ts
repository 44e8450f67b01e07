import { chmodSync, chownSync, mkdirSync, readdirSync, readFileSync, type Stats, statSync } from 'node:fs';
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

/** What differs for a command that runs as root. As under sudo, it keeps the rest, and so finds the user's tools. */
export const ROOT_VARIABLES = { HOME: '/root', USER: 'root', LOGNAME: 'root' };

/** Relative paths start at the workspace. A folder really named `~` would be a trap for whoever removes it. */
export function absolute(path: string): string {
  restoreFolders();
  return resolve(WORKSPACE, withHome(path, account.home));
}

export function withHome(path: string, home: string): string {
  return path.replace(/^~(?=\/|$)/, () => home);
}

/** Where a command starts unless it names a folder. Whatever became of the workspace, one can run and mend that. */
export function usualFolder(): string {
  restoreFolders();
  return [WORKSPACE, account.home].find((folder) => canEnter(look(folder))) ?? '/';
}

/** Commands can delete the folders that everything else takes for granted. */
function restoreFolders(): void {
  restore(WORKSPACE, account, 0o755);
  restore(account.home, account, 0o755);
  restore('/tmp', { uid: 0, gid: 0 }, 0o1777);
}

function restore(folder: string, { uid, gid }: Pick<Account, 'uid' | 'gid'>, mode: number): void {
  try {
    const found = look(folder);
    // Docker makes a missing working folder at a start, as root's.
    if (found && (found.uid !== 0 || uid === 0 || readdirSync(folder).length > 0)) return;
    mkdirSync(folder, { recursive: true });
    chownSync(folder, uid, gid);
    chmodSync(folder, mode);
  } catch {
    // Something is in its place, or the disk is full. A call that needs it will say so.
  }
}

function look(path: string): Stats | undefined {
  try {
    return statSync(path);
  } catch {
    return undefined;
  }
}

function canEnter(found: Stats | undefined): boolean {
  if (!found?.isDirectory()) return false;
  const inGroup = [account.gid, ...account.groups].includes(found.gid);
  return (found.mode & (found.uid === account.uid ? 0o100 : inGroup ? 0o010 : 0o001)) !== 0;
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
