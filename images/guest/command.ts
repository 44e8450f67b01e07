import { closeSync } from 'node:fs';
import { Condition } from '../../shared/condition.js';
import { atMost, systemClock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import type { ExitStatus, FollowRequest, Output, RunRequest } from '../../shared/guest-protocol.js';
import { lastComplaints } from './complaint.js';
import { Chunks } from '../../shared/rpc/chunks.js';
import { Input } from './input.js';
import { OutputLog, type StreamName } from './output-log.js';
import { OutputPipe } from './output-pipe.js';
import { Pace, SharedPace } from './pace.js';
import type { Ending, Shell } from './shells.js';

/** Output that a child such as `> >(tee log)` writes just after the command's exit still counts. */
const LAST_WORDS_MS = 25;

/** After a message this large, the next waits a moment to fill up, since each costs every hop about the same. */
const [FLOOD_BYTES, GATHER_MS] = [8192, 2];

const chunks = new Chunks();

type Reading = Omit<FollowRequest, 'slot' | 'onlyNew'>;

export interface CommandListener {
  onOutput(command: Command): void;
  onExit(command: Command, exit: ExitStatus): void;
}

/** What a kernel adds to its command. It gets the output as it comes, and can hold that back. */
export interface Tap {
  readonly held: boolean;
  readonly ignoredInterrupt: boolean;
  onOutput(stream: StreamName, data: Buffer): void;
  onExit(exit: ExitStatus): void;
}

/** One command: its input, its output and its readers. */
export class Command {
  readonly log = new OutputLog();
  readonly input?: Input;
  readonly background: boolean;
  readonly drivenTurnId: string;
  exit?: ExitStatus;
  tap?: Tap;
  private readonly pipes: OutputPipe[];
  private readonly changed = new Condition();
  private readonly pace: Pace | SharedPace;

  constructor(
    readonly shell: Shell,
    request: RunRequest,
    private readonly listener: CommandListener,
  ) {
    const { slot, terminal, background, follow } = request;
    this.background = background;
    this.drivenTurnId = request.drivenTurnId;
    if (request.stdin) this.input = new Input(shell.stdinFd);
    else closeSync(shell.stdinFd);
    const flow = (): void => this.flow();
    this.pace = terminal
      ? new SharedPace(this.log, flow)
      : new Pace(this.log, !background || follow, flow, !background);
    this.pipes = [this.pipe('stdout', shell.stdoutFd), this.pipe('stderr', shell.stderrFd)];
    shell.onExit = (ending) => void this.finish(slot, ending);
  }

  /** The offset from which output must be kept. */
  get unreadFrom(): number {
    return this.pace.offset;
  }

  /** Its output is held back for a slow or absent reader. */
  get held(): boolean {
    return this.pace.held || !!this.tap?.held;
  }

  /** A reader has all its output, and so hears of its exit at once. */
  get followed(): boolean {
    return this.pace.caughtUp;
  }

  follow(request: Reading, signal: AbortSignal): AsyncGenerator<Output> {
    return chunks.of(this.read(request, signal));
  }

  /** Reads what its pipes hold now, even if it is held. */
  drain(): void {
    for (const pipe of this.pipes) pipe.drain();
  }

  flow(): void {
    if (!this.held) for (const pipe of this.pipes) pipe.resume();
  }

  private async *read({ offset: from, takeOver, replayOnly }: Reading, signal: AbortSignal): AsyncGenerator<Output> {
    const { log } = this;
    if (from > log.end)
      throw new CasuloError('BAD_OFFSET', `The offset is ${from}, but the output has ${log.end} bytes.`);
    const reader = { offset: from };
    let flooding = false;
    const until = replayOnly && !this.exit ? log.end : Infinity;
    if (!replayOnly) this.pace.join(reader, takeOver);
    // The stream may be stuck in a write when it breaks, so this cannot wait for the generator to end.
    const onBreak = (): void => this.pace.leave(reader);
    signal.addEventListener('abort', onBreak);
    if (signal.aborted) onBreak();
    while (!signal.aborted && reader.offset < until) {
      if (reader.offset < log.start) {
        const skipped = log.start - reader.offset;
        reader.offset = log.start;
        yield { output: { $case: 'skippedBytes', value: skipped } };
      } else if (flooding && !this.exit && log.end - reader.offset < chunks.bytes) {
        flooding = false;
        await this.changed.untilAtMost(
          systemClock,
          GATHER_MS,
          () => !!this.exit || log.end - reader.offset >= chunks.bytes,
        );
      } else if (reader.offset < log.end) {
        const { stream, data } = log.read(reader.offset, chunks.bytes);
        reader.offset += data.length;
        flooding = data.length >= FLOOD_BYTES;
        this.pace.advanced(reader);
        yield { output: { $case: stream, value: data } };
      } else if (this.exit) {
        signal.removeEventListener('abort', onBreak);
        this.pace.finish(reader);
        yield { output: { $case: 'exit', value: this.exit } };
        return;
      } else {
        await this.changed.next(signal);
      }
    }
  }

  private pipe(stream: StreamName, fd: number): OutputPipe {
    return new OutputPipe(fd, (data) => {
      this.log.append(stream, data);
      this.tap?.onOutput(stream, data);
      this.listener.onOutput(this);
      this.changed.notify();
      return !this.held;
    });
  }

  private async finish(slot: string, ending: Ending): Promise<void> {
    this.input?.close();
    this.drain();
    if (this.pipes.some((pipe) => pipe.open)) {
      await atMost(systemClock, LAST_WORDS_MS, Promise.all(this.pipes.map((pipe) => pipe.closed)));
      this.drain();
    }
    for (const pipe of this.pipes) pipe.discardRest();
    const complaints = ending.code === 0 ? { noSpace: false } : lastComplaints(this.log);
    const ignoredInterrupt = !!this.tap?.ignoredInterrupt;
    this.exit = { ...ending, slot, outputBytes: this.log.end, ignoredInterrupt, ...complaints };
    this.tap?.onExit(this.exit);
    this.changed.notify();
    this.listener.onExit(this, this.exit);
  }
}
