import type { Socket } from 'node:net';
import { CODE_LIMITS } from '../../../shared/code-limits.js';
import { CodeError, RunCodeResponse } from '../../../shared/generated/casulo/v1/code.js';
import type { ExitStatus, RunCellRequest, RunCellResponse } from '../../../shared/guest-protocol.js';
import type { Command, Tap } from '../command.js';
import { NO_SPACE } from '../complaint.js';
import type { StreamName } from '../output-log.js';
import { Cell } from './cell.js';

/** Time is counted in looks, so that hibernation takes none of it. */
const LOOKS_PER_SECOND = 4;
const LAST_WORDS_CHARACTERS = 800;

/** A line from bin/kernel.py. It is sent a cell as `{ code, env, variables }`, and each of its marks in return. */
export interface KernelNews {
  /** In the first line. */
  slot?: string;
  /** From now on SIGINT reaches the cell's code. */
  interruptible?: boolean;
  /** A RunCodeResponse. */
  output?: unknown;
  /** The code waits until this has come back. */
  mark?: number;
  end?: { count: number; error: unknown };
}

/** A command that runs bin/kernel.py, and the cells that wait for it. */
export class Kernel implements Tap {
  ignoredInterrupt = false;
  private socket?: Socket;
  private waiting: Cell[] = [];
  private current?: Cell;
  private interruptible = false;
  /** What it printed before it was ready. */
  private lastWords = '';

  constructor(private readonly command: Command) {
    const settled = (): boolean => !!(this.socket ?? command.exit);
    unlessWithin(CODE_LIMITS.startSeconds, settled, () => {
      this.lastWords = `It was not ready after ${CODE_LIMITS.startSeconds} seconds.`;
      this.signal('SIGKILL');
    });
  }

  get held(): boolean {
    return !!this.current?.held;
  }

  /** False if it has a connection already. */
  connect(socket: Socket): boolean {
    if (this.socket) return false;
    this.socket = socket;
    // It could never be given code again.
    socket.once('close', () => this.signal('SIGKILL'));
    this.advance();
    return true;
  }

  run(request: RunCellRequest, signal: AbortSignal): AsyncGenerator<RunCellResponse> {
    const cell = new Cell(request, () => this.advance());
    this.waiting.push(cell);
    signal.addEventListener('abort', () => this.stop(cell));
    if (signal.aborted) this.stop(cell);
    if (this.command.exit) this.onExit(this.command.exit);
    else this.advance();
    return cell.read(signal);
  }

  /** Resolves once the cell is over. */
  async interrupt(cellId: string): Promise<void> {
    const cell = [this.current, ...this.waiting].find((each) => each?.request.cellId === cellId);
    if (!cell) return;
    this.stop(cell);
    await cell.changed.until(() => cell.over);
  }

  hear({ interruptible, output, mark, end }: KernelNews, bytes: number): void {
    const cell = this.current?.over ? undefined : this.current;
    if (interruptible) {
      this.interruptible = true;
      if (cell?.interrupted) this.signal('SIGINT');
      return;
    }
    // What it printed before this is already in the pipes.
    this.command.drain();
    if (mark) this.tell({ mark });
    const message = RunCodeResponse.fromJSON(output ?? {});
    if (message.event?.$case === 'result' || message.event?.$case === 'stderr') cell?.add(message, bytes);
    if (end && cell) {
      const error = end.error ? CodeError.fromJSON(end.error) : undefined;
      const outcome = { count: end.count >>> 0, failed: !!error, noSpace: NO_SPACE.test(error?.message ?? '') };
      const event = { $case: 'outcome', value: { ...outcome, interrupted: cell.interrupted } } as const;
      cell.end(event, error && { event: { $case: 'error', value: error } });
    }
    if (this.held) this.socket?.pause();
    else this.advance();
  }

  onOutput(stream: StreamName, data: Buffer): void {
    if (this.socket) this.current?.print(stream, data);
    else this.lastWords = (this.lastWords + data.toString()).slice(-LAST_WORDS_CHARACTERS);
  }

  onExit(exit: ExitStatus): void {
    const death = { exit, lastWords: this.socket ? '' : this.lastWords.trim() };
    for (const cell of [this.current, ...this.waiting.splice(0)]) cell?.end({ $case: 'death', value: death });
    this.current = undefined;
    this.socket?.destroy();
  }

  private advance(): void {
    if (!this.socket || this.command.exit) return;
    for (const cell of this.waiting.filter(({ request }) => request.startOnly)) {
      cell.begin();
      this.skip(cell);
    }
    if (this.held) return;
    this.socket.resume();
    this.command.flow();
    if (this.current?.over) this.current = undefined;
    const next = this.current ? undefined : this.waiting.shift();
    if (!next) return;
    // What was printed between two cells belongs to neither.
    this.command.drain();
    this.current = next;
    this.interruptible = false;
    const { code, env, variables } = next.request;
    this.tell({ code, env, variables });
    next.begin();
  }

  private stop(cell: Cell): void {
    if (cell.interrupted) return;
    cell.interrupted = true;
    if (cell !== this.current) return this.skip(cell);
    if (!cell.over) {
      if (this.interruptible) this.signal('SIGINT');
      const over = (): boolean => cell.over;
      // One that comes just as the code starts a program reaches neither.
      unlessWithin(CODE_LIMITS.interruptSeconds / 2, over, () => this.signal('SIGINT'));
      unlessWithin(CODE_LIMITS.interruptSeconds, over, () => {
        this.ignoredInterrupt = true;
        this.signal('SIGKILL');
      });
    }
    this.advance();
  }

  private skip(cell: Cell): void {
    this.waiting = this.waiting.filter((each) => each !== cell);
    cell.end({ $case: 'outcome', value: { count: 0, failed: false, noSpace: false, interrupted: cell.interrupted } });
  }

  private tell(order: object): void {
    this.socket?.write(`${JSON.stringify(order)}\n`);
  }

  /** As a terminal's Ctrl-C does, it reaches the programs that the code is waiting for too. */
  private signal(name: NodeJS.Signals): void {
    try {
      if (!this.command.exit) process.kill(-this.command.shell.pid, name);
    } catch {
      // It has just ended.
    }
  }
}

function unlessWithin(seconds: number, done: () => boolean, act: () => void): void {
  let looks = seconds * LOOKS_PER_SECOND;
  const timer = setInterval(() => {
    if (!done() && --looks > 0) return;
    clearInterval(timer);
    if (!done()) act();
  }, 1000 / LOOKS_PER_SECOND);
}
