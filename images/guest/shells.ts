import { spawn } from 'node:child_process';
import { closeSync, constants, openSync, writeFileSync } from 'node:fs';
import { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import type { Writable } from 'node:stream';
import { nameToBytes } from '../../shared/file-names.js';
import type { TerminalSize } from '../../shared/generated/casulo/v1/process.js';
import { GUEST_MOUNT, type RunRequest } from '../../shared/guest-protocol.js';
import type { Account } from './account.js';

export interface Ending {
  /** As a shell reports it. */
  code: number;
  signaled: boolean;
}

export interface Order extends Pick<RunRequest, 'command' | 'cwd' | 'env' | 'stdin'> {
  terminal?: TerminalSize;
  root?: boolean;
  /** Functions for bash to define first. */
  definitions?: string;
}

const sizeOf = ({ columns, rows }: TerminalSize): string => `${columns} ${rows}`;

/** A process that waits to be told its command, and then becomes `bash -c` of it. */
export class Shell {
  onExit: (ending: Ending) => void = () => undefined;
  readonly stdinFd: number;
  readonly stdoutFd: number;
  readonly stderrFd: number;
  private readonly orderFd: number;
  private resizes?: Socket;

  /** `fds` are its own descriptors for the four pipes. */
  constructor(
    readonly pid: number,
    fds: string[],
  ) {
    const opened: number[] = [];
    try {
      for (const [at, fd] of fds.entries()) {
        opened.push(openSync(`/proc/${pid}/fd/${fd}`, at < 2 ? constants.O_WRONLY : constants.O_RDONLY));
      }
    } catch (error) {
      opened.forEach((fd) => closeSync(fd));
      throw error;
    }
    [this.orderFd, this.stdinFd, this.stdoutFd, this.stderrFd] = opened as [number, number, number, number];
  }

  /** Throws if it has died. Otherwise the three pipes are now the caller's to close. */
  run({ command, cwd, env, stdin, terminal, root = false, definitions = '' }: Order): void {
    const variables = Object.entries({ PWD: cwd, ...env }).map(([name, value]) => `${name}=${value}`);
    const size = terminal ? sizeOf(terminal) : '';
    const texts = [command, definitions, cwd, Number(stdin), size, Number(root), ...variables];
    const fields = Buffer.concat(texts.map((text) => nameToBytes(`${text}\0`)));
    writeFileSync(this.orderFd, Buffer.concat([Buffer.from(String(fields.length).padStart(8, '0')), fields]));
    if (terminal) this.resizes = new Socket({ fd: this.orderFd, readable: false }).on('error', () => undefined);
    else closeSync(this.orderFd);
  }

  resize(size: TerminalSize): void {
    // A terminal that has stopped reading gets no more.
    if (!this.resizes?.writableNeedDrain) this.resizes?.write(`${sizeOf(size)}\n`);
  }

  exited(ending: Ending): void {
    this.resizes?.destroy();
    this.onExit(ending);
  }

  /** For one that has run no command. */
  drop(): void {
    this.onExit = () => undefined;
    for (const fd of [this.orderFd, this.stdinFd, this.stdoutFd, this.stderrFd]) closeSync(fd);
    try {
      process.kill(this.pid, 'SIGKILL');
    } catch {
      // It has died already.
    }
  }
}

/** Gets shells from bin/shells.pl, which explains why, and the lines that it speaks. */
export class Shells {
  /** The PATH that they start with. */
  readonly path: string;
  private readonly requests: Writable;
  private readonly wanted: { resolve(shell: Shell): void; reject(error: unknown): void }[] = [];
  private readonly living = new Map<number, Shell>();

  constructor({ name, uid, gid, groups, home }: Account) {
    this.path = `${home}/.local/bin:${process.env.PATH}`;
    const env = { HOME: home, USER: name, LOGNAME: name, SHELL: '/bin/bash', PATH: this.path };
    const forker = spawn('/usr/bin/perl', [`${GUEST_MOUNT}/shells.pl`, ...[uid, gid, ...groups].map(String)], {
      stdio: ['pipe', 'pipe', 'inherit'],
      cwd: '/',
      env: { ...process.env, ...env },
    });
    // Nobody would hear of a command's end any more. The node agent restarts a computer whose guest is gone.
    forker.once('exit', () => process.exit(1));
    createInterface({ input: forker.stdout }).on('line', (line) => this.hear(line));
    this.requests = forker.stdin;
  }

  start(): Promise<Shell> {
    this.requests.write('.');
    return new Promise((resolve, reject) => this.wanted.push({ resolve, reject }));
  }

  private hear(line: string): void {
    const [kind, pid, ...rest] = line.split(' ');
    if (kind === 'exit') {
      const status = Number(rest[0]);
      const signal = status & 0x7f;
      this.living.get(Number(pid))?.exited({ code: signal ? 128 + signal : status >> 8, signaled: signal > 0 });
      this.living.delete(Number(pid));
      return;
    }
    const waiter = this.wanted.shift();
    try {
      if (kind === 'failed') throw new Error(line.slice('failed '.length));
      const shell = new Shell(Number(pid), rest);
      this.living.set(shell.pid, shell);
      waiter?.resolve(shell);
    } catch (error) {
      waiter?.reject(error);
    }
  }
}
