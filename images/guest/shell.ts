import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { shellQuote } from '../../shared/shell-quote.js';
import type { Account } from './account.js';
import { closePipe, type Pipe, type Pipes } from './pipes.js';

/** A shell that waits for one script on its standard input. The command's own input is its descriptor 3. */
export interface Shell {
  child: ChildProcess;
  stdinFd: number;
  stdoutFd: number;
  stderrFd: number;
}

export async function startShell(account: Account, pipes: Pipes): Promise<Shell> {
  const taken: Pipe[] = [];
  try {
    while (taken.length < 3) taken.push(await pipes.take());
    const [stdin, stdout, stderr] = taken as [Pipe, Pipe, Pipe];
    const child = spawn('/bin/sh', [], {
      stdio: ['pipe', stdout.writeFd, stderr.writeFd, stdin.readFd],
      uid: account.uid,
      gid: account.gid,
      detached: true,
      cwd: '/',
      env: {
        ...process.env,
        HOME: account.home,
        USER: account.name,
        LOGNAME: account.name,
        SHELL: '/bin/bash',
        PATH: `${account.home}/.local/bin:${process.env.PATH}`,
      },
    });
    await once(child, 'spawn');
    // A shell that was killed shows by its exit.
    child.stdin?.on('error', () => undefined);
    for (const fd of [stdin.readFd, stdout.writeFd, stderr.writeFd]) closeSync(fd);
    return { child, stdinFd: stdin.writeFd, stdoutFd: stdout.readFd, stderrFd: stderr.readFd };
  } catch (error) {
    taken.forEach(closePipe);
    throw error;
  }
}

export function dropShell(shell: Shell): void {
  shell.child.kill('SIGKILL');
  for (const fd of [shell.stdinFd, shell.stdoutFd, shell.stderrFd]) closeSync(fd);
}

/** The script that turns a waiting shell into `bash -c command`. */
export function scriptFor(command: string, cwd: string, env: Record<string, string>, stdin: boolean): string {
  return [
    // The kernel then kills any command before it kills the guest.
    'echo 1000 >/proc/self/oom_score_adj',
    `cd ${shellQuote(cwd)} || exit 126`,
    'unset OLDPWD',
    ...Object.entries(env).map(([name, value]) => `export ${shellQuote(`${name}=${value}`)}`),
    `exec /bin/bash -c -- ${shellQuote(command)} bash ${stdin ? '<&3' : '</dev/null'} 3<&-\n`,
  ].join('\n');
}
