import { StringDecoder } from 'node:string_decoder';
import { Mutex } from 'async-mutex';
import {
  type ExecRequest,
  type Exit,
  type Explanation,
  type ProcessEvent,
  ProcessRole,
  type TerminalSize,
} from '../shared/api.js';
import { CasuloError, hasReason } from '../shared/errors.js';
import { type Link, present } from './api.js';
import { check, checkOptions, is } from './checks.js';
import { chunksOf, type Data, isData } from './data.js';
import { Patience } from './retry.js';

export type StreamName = 'stdout' | 'stderr';

export interface OutputBytes {
  stream: StreamName;
  data: Uint8Array;
}

export interface OutputText {
  stream: StreamName;
  text: string;
}

export interface Outcome {
  /** As a shell reports it: 128 + N after signal N. */
  exitCode: number;
  /** Why it ended. `message` is for the person in the conversation. */
  explanation: Explanation;
}

export interface AttachOptions {
  /** Bytes of output that you already have. */
  offset?: number;
  /** Read only the output so far. `wait()` then needs a command that had ended. */
  replayOnly?: boolean;
}

/** `wait()` waits for this too. */
export type AfterExit = (explanation: Explanation) => Promise<void>;

type Event = NonNullable<ProcessEvent['event']>;

/**
 * A command in a computer. Read its output with `for await`, or call `wait()`: a foreground command runs only as
 * fast as it is read. If the stream breaks, it is taken up again where it stopped.
 */
export class Command implements AsyncIterable<OutputText> {
  /** Output that was no longer kept when this handle came to it. */
  skippedBytes = 0;
  /** As programs in the computer see it. 0 if the computer has run since before Casulo told that. */
  pid = 0;
  private exit?: Exit;
  private events?: AsyncIterator<Event>;
  private replayOnly = false;
  private terminal = false;
  private inputOffset = 0;
  private readonly input = new Mutex();
  private readonly reading = new AbortController();

  private constructor(
    private readonly link: Link,
    readonly computerId: string,
    readonly id: string,
    private offset: number,
    /** This handle started the command, and sets the pace of its output. */
    private readonly own: boolean,
    private readonly afterExit?: AfterExit,
  ) {}

  /** @internal */
  static async start(
    link: Link,
    request: Partial<ExecRequest> & { computerId: string; processId: string },
    afterExit?: AfterExit,
  ): Promise<Command> {
    const command = new Command(link, request.computerId, request.processId, 0, true, afterExit);
    command.terminal = request.terminal !== undefined;
    const events = command.follow(request);
    await events.next();
    // Nobody may ever read a driver or a background command, and an unread stream would block it. Reading opens another.
    if (request.role === ProcessRole.FOREGROUND) command.events = events;
    else await events.return(undefined);
    return command;
  }

  /** @internal */
  static async attach(
    link: Link,
    computerId: string,
    processId: string,
    options: AttachOptions,
    afterExit?: AfterExit,
  ): Promise<Command> {
    checkOptions('attach', options, { offset: is.wholeNumber, replayOnly: is.boolean });
    const { offset = 0, replayOnly = false } = options;
    const command = new Command(link, computerId, processId, offset, false, afterExit);
    command.replayOnly = replayOnly;
    command.events = command.follow();
    await command.events.next();
    return command;
  }

  /** The output as text. A character that falls across two chunks arrives whole. */
  async *[Symbol.asyncIterator](): AsyncGenerator<OutputText> {
    const decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
    for await (const { stream, data } of this.bytes()) {
      const text = decoders[stream].write(data);
      if (text) yield { stream, text };
    }
    for (const stream of ['stdout', 'stderr'] as const) {
      const text = decoders[stream].end();
      if (text) yield { stream, text };
    }
  }

  /** The output exactly as it was written. Leaving the loop early loses none: the next read goes on from there. */
  async *bytes(): AsyncGenerator<OutputBytes> {
    while (!this.exit) {
      const events = (this.events ??= this.follow());
      const next = await events.next().catch((error: unknown) => {
        this.events = undefined;
        throw error;
      });
      if (next.done) return;
      const event = next.value;
      if (event.$case === 'stdout' || event.$case === 'stderr') yield { stream: event.$case, data: event.value };
    }
  }

  /** Waits for its end, and drops any output that has not been read. */
  async wait(): Promise<Outcome> {
    for await (const unread of this.bytes()) void unread;
    const { code, explanation } = present(this.exit);
    await this.afterExit?.(present(explanation));
    return { exitCode: code, explanation: present(explanation) };
  }

  /** Needs `stdin: true`. Resolves once the command has taken the data. */
  write(data: Data): Promise<void> {
    return this.input.runExclusive(async () => {
      check('data', data, isData);
      for await (const chunk of chunksOf(data)) await this.send(chunk, false);
    });
  }

  closeInput(): Promise<void> {
    return this.input.runExclusive(() => this.send(new Uint8Array(), true));
  }

  async resize(size: TerminalSize): Promise<void> {
    await this.link.api.processes.resizeTerminal({ computerId: this.computerId, processId: this.id, size });
  }

  /** Signals it and its descendants. */
  async kill(signal = 'SIGKILL'): Promise<void> {
    await this.link.api.processes.killProcess({ computerId: this.computerId, processId: this.id, signal });
  }

  /** Stops reading, and leaves the command running. */
  detach(): void {
    this.reading.abort();
  }

  private async send(data: Uint8Array, close: boolean): Promise<void> {
    // Only the handle that started a command knows how much input came before, and in a terminal others may type too.
    const offset = this.own && !this.terminal ? this.inputOffset : undefined;
    await this.link.api.processes.writeInput({ computerId: this.computerId, processId: this.id, data, close, offset });
    this.inputOffset += data.length;
  }

  /** Yields `started` once, then the output. With a request, it first starts the command. */
  private async *follow(request?: Partial<ExecRequest>): AsyncGenerator<Event> {
    const { processes } = this.link.api;
    const { signal } = this.reading;
    const patience = new Patience(this.link.retryForMs, signal);
    const target = { computerId: this.computerId, processId: this.id, takeOver: this.own, replayOnly: this.replayOnly };
    let started = false;
    let toStart = request;
    for (;;) {
      try {
        const messages = toStart
          ? processes.exec(toStart, { signal })
          : processes.attach({ ...target, offset: this.offset }, { signal });
        for await (const message of messages) {
          const event = message.event?.event;
          patience.reset();
          if (!event || (event.$case === 'started' && started)) continue;
          started = true;
          this.note(event);
          // The exit is the last message, so the stream is read to its end rather than cancelled.
          if (event.$case !== 'exit') yield event;
        }
        if (this.exit || this.replayOnly) return;
        throw new CasuloError('UNAVAILABLE', 'The stream ended before the command did.');
      } catch (error) {
        if (this.exit) return;
        // A start that failed may have got through, so look before starting again.
        const neverStarted = !started && !toStart && request && hasReason(error, 'PROCESS_NOT_FOUND');
        toStart = neverStarted ? request : undefined;
        if (!neverStarted) await patience.after(error);
      }
    }
  }

  private note(event: Event): void {
    if (event.$case === 'started') this.pid = event.value.pid;
    if (event.$case === 'exit') this.exit = event.value;
    if (event.$case === 'stdout' || event.$case === 'stderr') this.offset += event.value.length;
    if (event.$case !== 'skippedBytes') return;
    this.offset += event.value;
    this.skippedBytes += event.value;
  }
}
