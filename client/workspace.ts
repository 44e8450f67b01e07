import { randomUUID } from 'node:crypto';
import { type Process, ProcessRole, type WriteFileRequest } from '../shared/api.js';
import { toDuration } from '../shared/clock.js';
import { hasReason } from '../shared/errors.js';
import type { Link } from './api.js';
import { Command, type Outcome } from './command.js';
import { chunksOf, type Data, isWhole } from './data.js';
import { Patience, retrying } from './retry.js';

const KEPT_CHARACTERS = 8 * 1024 * 1024;

export interface CommandOptions {
  /** Relative paths start at /workspace. */
  cwd?: string;
  env?: Record<string, string>;
  timeoutMs?: number;
  /** Your own name for it. A second command with the same id attaches to the first instead of running. */
  processId?: string;
}

export interface SpawnOptions extends CommandOptions {
  /** Keep its input open for `write()`. */
  stdin?: boolean;
  /** It outlives the turn, as a server does. */
  background?: boolean;
}

export interface ExecOptions extends CommandOptions {
  /** Its whole input. */
  stdin?: Data;
  /** Called as output arrives. The command waits for a promise that these return. */
  onStdout?: (text: string) => unknown;
  onStderr?: (text: string) => unknown;
  /** Kills the command. It then ends as usual, with the cause REQUESTED. */
  signal?: AbortSignal;
}

export interface ExecResult extends Outcome {
  stdout: string;
  stderr: string;
  /** Some output is missing here: each stream keeps its last 8 Mi characters. */
  truncated: boolean;
}

/** A computer's commands and files. */
export class Workspace {
  /** @internal */
  constructor(
    protected readonly link: Link,
    readonly computerId: string,
    private readonly turnId = '',
  ) {}

  /** Runs a command in bash, to its end. A command that fails is a result, not an error. */
  async exec(commandLine: string, options: ExecOptions = {}): Promise<ExecResult> {
    const { stdin, onStdout, onStderr, signal, ...rest } = options;
    signal?.throwIfAborted();
    const command = await this.spawn(commandLine, { ...rest, stdin: stdin !== undefined });
    const kill = (): void => void command.kill().catch(() => undefined);
    signal?.addEventListener('abort', kill);
    if (signal?.aborted) kill();
    let inputFailure: Error | undefined;
    if (stdin !== undefined) {
      feed(command, stdin).catch((error: Error) => {
        inputFailure = error;
        kill();
      });
    }
    try {
      const kept = { stdout: '', stderr: '' };
      let characters = 0;
      for await (const { stream, text } of command) {
        characters += text.length;
        kept[stream] += text;
        if (kept[stream].length > 2 * KEPT_CHARACTERS) kept[stream] = tail(kept[stream]);
        await (stream === 'stdout' ? onStdout : onStderr)?.(text);
      }
      if (inputFailure) throw inputFailure;
      const [stdout, stderr] = [tail(kept.stdout), tail(kept.stderr)];
      const truncated = command.skippedBytes > 0 || stdout.length + stderr.length < characters;
      return { ...(await command.wait()), stdout, stderr, truncated };
    } catch (error) {
      kill();
      command.detach();
      throw error;
    } finally {
      signal?.removeEventListener('abort', kill);
    }
  }

  /** Starts a command, and resolves once it runs. */
  spawn(commandLine: string, options: SpawnOptions = {}): Promise<Command> {
    return this.startCommand(
      commandLine,
      options.background ? ProcessRole.BACKGROUND : ProcessRole.FOREGROUND,
      options,
    );
  }

  /** Follows a command that is running or has ended, from an offset in its output. */
  attach(processId: string, offset = 0): Promise<Command> {
    return Command.attach(this.link, this.computerId, processId, offset);
  }

  async processes(): Promise<Process[]> {
    return (await this.link.api.processes.listProcesses({ computerId: this.computerId })).processes;
  }

  readFile(path: string): Promise<Buffer>;
  readFile(path: string, encoding: BufferEncoding): Promise<string>;
  async readFile(path: string, encoding?: BufferEncoding): Promise<Buffer | string> {
    const whole = await retrying(this.link.retryForMs, async () => {
      const chunks: Uint8Array[] = [];
      for await (const { data } of this.link.api.files.readFile({ computerId: this.computerId, path }))
        chunks.push(data);
      return Buffer.concat(chunks);
    });
    return encoding ? whole.toString(encoding) : whole;
  }

  /** For files too large to hold. It is retried only until its first bytes have arrived. */
  async *readFileStream(path: string): AsyncGenerator<Uint8Array> {
    const patience = new Patience(this.link.retryForMs);
    for (let begun = false; ;) {
      try {
        for await (const { data } of this.link.api.files.readFile({ computerId: this.computerId, path })) {
          begun = true;
          yield data;
        }
        return;
      } catch (error) {
        if (begun) throw error;
        await patience.after(error);
      }
    }
  }

  /** Makes missing folders, and changes the file whole or not at all. A stream cannot be read twice, so is not retried. */
  async writeFile(path: string, data: Data): Promise<number> {
    const { computerId, turnId } = this;
    async function* messages(): AsyncGenerator<Partial<WriteFileRequest>> {
      yield { computerId, path, turnId, more: true };
      for await (const chunk of chunksOf(data)) yield { data: chunk, more: true };
      yield { more: false };
    }
    const written = await retrying(isWhole(data) ? this.link.retryForMs : 0, () =>
      this.link.api.files.writeFile(messages()),
    );
    return written.sizeBytes;
  }

  protected startCommand(command: string, role: ProcessRole, options: SpawnOptions): Promise<Command> {
    const { cwd, env, stdin, timeoutMs, processId = randomUUID() } = options;
    const timeout = timeoutMs === undefined || timeoutMs === Infinity ? undefined : toDuration(timeoutMs);
    const { computerId, turnId } = this;
    return Command.start(this.link, { computerId, turnId, processId, command, role, cwd, env, stdin, timeout });
  }
}

/** Writes the data and closes the input. A command is free to exit without reading it all. */
export async function feed(command: Command, data: Data): Promise<void> {
  try {
    await command.write(data);
    await command.closeInput();
  } catch (error) {
    if (!hasReason(error, 'INPUT_CLOSED')) throw error;
  }
}

function tail(text: string): string {
  return text.length > KEPT_CHARACTERS ? text.slice(-KEPT_CHARACTERS).replace(/^[\udc00-\udfff]/, '') : text;
}
