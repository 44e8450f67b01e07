// Joins a terminal on the page to a shell in a computer. The shell outlives the page and its connection.
import type { Terminal } from '@xterm/xterm';
import type { Process, ProcessEvent } from '../../shared/api.js';
import { api } from '../api.js';
import { Refused } from '../connection.js';

const ID_PREFIX = 'console-';
const RETRY_MS = 1000;
const PASSING_REASONS = ['UNAVAILABLE', 'NODE_UNAVAILABLE', 'STANDBY', 'RATE_LIMITED'];
const INPUT_CHUNK_BYTES = 64 * 1024;

export type ShellState = { is: 'connecting' | 'attached' } | { is: 'away' | 'ended'; why: string };

export const newShellId = (): string => `${ID_PREFIX}${crypto.getRandomValues(new Uint32Array(2)).join('')}`;

/** Those that a console started, and that still run. Oldest first. */
export async function runningShells(computerId: string): Promise<Process[]> {
  const { processes } = await api.processes.listProcesses({ computerId });
  return processes.filter(({ id, terminal, exit }) => terminal && !exit && id.startsWith(ID_PREFIX));
}

export class Shell {
  /** Bytes of its output that the terminal has had. */
  private offset = 0;
  /** Set while keys have a way to the shell. */
  private keys?: ReadableStreamDefaultController<Uint8Array>;
  private resizes: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly terminal: Terminal,
    private readonly target: { computerId: string; processId: string },
    private readonly onState: (state: ShellState) => void,
  ) {
    terminal.onData((text) => this.type(new TextEncoder().encode(text)));
    terminal.onBinary((text) => this.type(Uint8Array.from(text, (character) => character.charCodeAt(0))));
    terminal.onResize(() => this.resize());
  }

  /** Follows the shell until it ends or the signal aborts. `toStart`: it does not exist yet. */
  async follow(toStart: boolean, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const attempt = new AbortController();
      const stop = (): void => attempt.abort();
      signal.addEventListener('abort', stop);
      try {
        // A repeated start finds the first, and gives its output from the beginning.
        const why = await (toStart && this.offset === 0 ? this.start(attempt) : this.attach(attempt));
        if (why !== undefined) return this.onState({ is: 'ended', why });
      } catch (thrown) {
        const error = (attempt.signal.reason ?? thrown) as Error;
        if (signal.aborted) return;
        const passing = error instanceof Refused && PASSING_REASONS.includes(error.reason);
        const gone = error instanceof Refused && error.reason === 'PROCESS_NOT_FOUND';
        this.onState({ is: passing ? 'away' : 'ended', why: gone ? 'This shell has ended.' : error.message });
        if (!passing) return;
      } finally {
        signal.removeEventListener('abort', stop);
        stop();
        this.keys?.close();
        this.keys = undefined;
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  /** Gives the shell this terminal's size. Another tab may have given it its own. */
  resize(extraRows = 0): void {
    const size = { columns: this.terminal.cols, rows: this.terminal.rows + extraRows };
    if (!this.keys) return;
    // A failure means that the shell or the connection has ended, which its output tells.
    this.resizes = this.resizes
      .then(() => api.processes.resizeTerminal({ ...this.target, size }))
      .catch(() => undefined);
  }

  private start(attempt: AbortController): Promise<string | undefined> {
    const terminal = { columns: this.terminal.cols, rows: this.terminal.rows };
    const output = api.processes.exec({ ...this.target, command: 'bash', terminal }, attempt);
    return this.show(output, attempt.signal, () => this.openInput(attempt));
  }

  /** What was missed is shown before the input opens, or the terminal would answer questions that programs asked long ago. */
  private async attach(attempt: AbortController): Promise<string | undefined> {
    const read = (replayOnly: boolean): ReturnType<typeof api.processes.attach> =>
      api.processes.attach({ ...this.target, offset: this.offset, replayOnly }, attempt);
    const blank = this.offset === 0;
    const onStart = (): void => {
      this.openInput(attempt);
      // Two sizes, so that a full-screen program draws itself again even if the size is the same.
      if (blank) this.resize(1);
      this.resize();
    };
    return (await this.show(read(true), attempt.signal)) ?? this.show(read(false), attempt.signal, onStart);
  }

  /** Returns why the shell ended, if it did. */
  private async show(
    output: AsyncIterable<{ event?: ProcessEvent | undefined }>,
    signal: AbortSignal,
    onStart?: () => void,
  ): Promise<string | undefined> {
    for await (const message of output) {
      const event = message.event?.event;
      if (event?.$case === 'started') onStart?.();
      if (event?.$case === 'exit') return event.value.explanation?.message ?? '';
      if (event?.$case === 'skippedBytes') {
        this.offset += event.value;
        await this.write(`\r\n[${event.value} bytes of output are no longer kept]\r\n`, signal);
      }
      if (event?.$case === 'stdout' || event?.$case === 'stderr') {
        this.offset += event.value.length;
        await this.write(event.value, signal);
      }
    }
    return undefined;
  }

  /** A terminal that has been disposed of never calls back. */
  private write(data: Uint8Array | string, signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const done = (): void => {
        signal.removeEventListener('abort', done);
        resolve();
      };
      signal.addEventListener('abort', done);
      this.terminal.write(data, done);
    });
  }

  private openInput(attempt: AbortController): void {
    const { target } = this;
    const typed = new ReadableStream<Uint8Array>({ start: (keys) => void (this.keys = keys) }).getReader();
    async function* requests(): AsyncGenerator<typeof target | { data: Uint8Array }> {
      yield target;
      for (let data; (data = (await typed.read()).value);) yield { data };
    }
    const send = async (): Promise<void> => {
      const answers = api.console.sendInput(requests(), attempt)[Symbol.asyncIterator]();
      while (!(await answers.next()).done);
    };
    // Keys must not vanish while the terminal looks attached. A closed input is followed by the shell's exit.
    send().catch((error: Refused) => error.reason === 'INPUT_CLOSED' || attempt.abort(error));
    this.onState({ is: 'attached' });
  }

  private type(data: Uint8Array): void {
    for (let at = 0; at < data.length; at += INPUT_CHUNK_BYTES)
      this.keys?.enqueue(data.subarray(at, at + INPUT_CHUNK_BYTES));
  }
}
