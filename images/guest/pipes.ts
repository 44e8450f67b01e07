import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, constants, fchownSync, openSync } from 'node:fs';
import type { Account } from './account.js';

const BATCH = 48;
const FIRST_FD = 10;

// Since bash 5.1 a short here-string is a pipe. Reading its newline leaves it empty.
const MAKE_PIPES = `
for ((fd = ${FIRST_FD}; fd < ${FIRST_FD + BATCH}; fd++)); do eval "exec $fd<<<''"; read -ru $fd; done
echo; read -r`;

export interface Pipe {
  readFd: number;
  writeFd: number;
}

/**
 * Real pipes for commands. Node has no pipe(2) and gives children sockets, on which `> /dev/stderr` fails.
 * So bash makes a batch, and the guest opens them through /proc.
 */
export class Pipes {
  private readonly readFds: number[] = [];
  private making?: Promise<void>;

  constructor(private readonly account: Account) {}

  async take(): Promise<Pipe> {
    let readFd: number | undefined;
    while ((readFd = this.readFds.pop()) === undefined) {
      this.making ??= this.makeBatch().finally(() => (this.making = undefined));
      await this.making;
    }
    // Opening /dev/stderr checks the pipe's owner.
    fchownSync(readFd, this.account.uid, this.account.gid);
    return { readFd, writeFd: openSync(`/proc/self/fd/${readFd}`, constants.O_WRONLY) };
  }

  private async makeBatch(): Promise<void> {
    const maker = spawn('/bin/bash', ['--norc', '-c', MAKE_PIPES], { stdio: ['pipe', 'pipe', 'ignore'], env: {} });
    await once(maker, 'spawn');
    try {
      await once(maker.stdout, 'readable');
      for (let fd = FIRST_FD; fd < FIRST_FD + BATCH; fd++) {
        this.readFds.push(openSync(`/proc/${maker.pid}/fd/${fd}`, constants.O_RDONLY));
      }
    } finally {
      maker.stdin.destroy();
      maker.stdout.destroy();
    }
  }
}

export function closePipe(pipe: Pipe): void {
  closeSync(pipe.readFd);
  closeSync(pipe.writeFd);
}
