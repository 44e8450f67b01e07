import { randomUUID } from 'node:crypto';
import {
  type Checkpoint,
  type Computer,
  type ExposePortResponse,
  type Process,
  ProcessRole,
  type TerminalSize,
} from '../shared/api.js';
import { hasReason } from '../shared/errors.js';
import { present } from './api.js';
import { Browser } from './browser.js';
import { check, checkOptions, is } from './checks.js';
import { type CodeRun, Kernels, runCode, type RunCodeOptions } from './code.js';
import { type AfterExit, type AttachOptions, Command, type Outcome } from './command.js';
import { type Data, isData } from './data.js';
import { Files, type NoOptions, type User } from './files.js';
import { durationOf } from './requests.js';
import * as saving from './saving.js';
import { Tail } from './tail.js';

export interface CommandOptions {
  /** Relative paths start at /workspace. */
  cwd?: string;
  env?: Record<string, string>;
  timeoutMs?: number;
  /** Default: "user". */
  user?: User;
  /** Your own name for it. A second command with the same id attaches to the first instead of running. */
  processId?: string;
  /** Run it in a terminal of this size. Its input is then open. */
  terminal?: TerminalSize;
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

const COMMAND_OPTIONS = {
  cwd: is.text,
  env: is.variables,
  timeoutMs: is.milliseconds,
  user: is.user,
  processId: is.text,
  terminal: is.fields({ columns: is.wholeNumber, rows: is.wholeNumber }),
};
const EXEC_OPTIONS = {
  ...COMMAND_OPTIONS,
  stdin: isData,
  onStdout: is.callback,
  onStderr: is.callback,
  signal: is.signal,
};
export const DRIVE_OPTIONS = { ...COMMAND_OPTIONS, stdin: is.boolean };
const SPAWN_OPTIONS = { ...DRIVE_OPTIONS, background: is.boolean };

/** A computer's commands, files, Python and browser. */
export class Workspace extends Files {
  readonly browser = new Browser(this.link, this.computerId);
  readonly kernel = new Kernels(this.link, this.computerId);
  protected readonly afterExit?: AfterExit;

  /** Runs a command in bash, to its end. A command that fails is a result, not an error. */
  async exec(commandLine: string, options: ExecOptions = {}): Promise<ExecResult> {
    checkOptions('exec', options, EXEC_OPTIONS);
    const { stdin: given, onStdout, onStderr, signal, ...rest } = options;
    const stdin = given ?? undefined;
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
      const kept = { stdout: new Tail(), stderr: new Tail() };
      for await (const { stream, text } of command) {
        kept[stream].add(text);
        await (stream === 'stdout' ? onStdout : onStderr)?.(text);
      }
      if (inputFailure) throw inputFailure;
      const [stdout, stderr] = [kept.stdout.text, kept.stderr.text];
      const truncated = command.skippedBytes > 0 || kept.stdout.truncated || kept.stderr.truncated;
      return { ...(await command.wait()), stdout, stderr, truncated };
    } catch (error) {
      kill();
      command.detach();
      throw error;
    } finally {
      signal?.removeEventListener('abort', kill);
    }
  }

  /** Runs Python, whose variables last between calls and turns. Code that raises is a result, not an error. */
  async runCode(code: string, options: RunCodeOptions = {}): Promise<CodeRun> {
    const run = await runCode(this.link, { computerId: this.computerId, turnId: this.turnId }, code, options);
    await this.afterExit?.(run.explanation);
    return run;
  }

  /** Starts a command, and resolves once it runs. */
  async spawn(commandLine: string, options: SpawnOptions = {}): Promise<Command> {
    checkOptions('spawn', options, SPAWN_OPTIONS);
    return this.startCommand(
      commandLine,
      options.background ? ProcessRole.BACKGROUND : ProcessRole.FOREGROUND,
      options,
    );
  }

  /** Follows a command that is running or has ended, starting with the output that is still kept. */
  attach(processId: string, options: AttachOptions = {}): Promise<Command> {
    return Command.attach(this.link, this.computerId, processId, options, this.afterExit);
  }

  async processes(): Promise<Process[]> {
    return (await this.link.api.processes.listProcesses({ computerId: this.computerId })).processes;
  }

  /** Copies what a local folder holds into a folder of the computer, which is made if it is missing. */
  async copyIn(localFolder: string, path: string, options: NoOptions = {}): Promise<void> {
    check('localFolder', localFolder, is.text);
    checkOptions('copyIn', options, {});
    await (await import('./folders.js')).copyIn(this, localFolder, path);
  }

  /** The reverse. Returns what it left out: special files, and links that lead outside the folder. */
  async copyOut(path: string, localFolder: string, options: NoOptions = {}): Promise<string[]> {
    check('localFolder', localFolder, is.text);
    checkOptions('copyOut', options, {});
    return (await import('./folders.js')).copyOut(this, path, localFolder);
  }

  /** A link to an HTTP server in the computer. Whoever has the link can use it, and a request wakes the computer. */
  async exposePort(port: number, options: NoOptions = {}): Promise<ExposePortResponse> {
    checkOptions('exposePort', options, {});
    return this.link.api.screens.exposePort({ computerId: this.computerId, port });
  }

  /** Ends every link to the computer so far, and their connections. */
  async revokeLinks(): Promise<void> {
    await this.link.api.screens.revokeLinks({ computerId: this.computerId });
  }

  /** Saves the whole disk as it is now. The checkpoint is kept until it is deleted, even after the computer. */
  async checkpoint(name: string): Promise<Checkpoint> {
    check('name', name, is.text);
    const { checkpoint } = await this.link.api.checkpoints.createCheckpoint({ computerId: this.computerId, name });
    return present(checkpoint);
  }

  /** Deletes the computer's automatic checkpoints, in which a deleted file stays readable. Named ones stay. */
  async dropHistory(): Promise<void> {
    await this.link.api.checkpoints.dropHistory({ computerId: this.computerId });
  }

  /** Waits until all that was done to the computer so far is in the object store, and hurries that. */
  save(options: saving.WaitOptions = {}): Promise<Computer> {
    return saving.save(this.link, this.computerId, options);
  }

  /** Stops the computer, saves it and takes it off its node. Its next use brings it back. */
  archive(options: saving.WaitOptions = {}): Promise<Computer> {
    return saving.archive(this.link, this.computerId, options);
  }

  /** Brings a computer that is archived, or whose host is lost, to a node, ahead of its next use. */
  retrieve(options: saving.RetrieveOptions = {}): Promise<Computer> {
    return saving.retrieve(this.link, this.computerId, options);
  }

  protected startCommand(command: string, role: ProcessRole, options: SpawnOptions): Promise<Command> {
    const { cwd, env, stdin, terminal, user } = options;
    const [timeout, processId] = [durationOf(options.timeoutMs), options.processId || randomUUID()];
    const { computerId, turnId } = this;
    const request = { computerId, turnId, processId, command, role, cwd, env, stdin, terminal, timeout, user };
    return Command.start(this.link, request, this.afterExit);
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
