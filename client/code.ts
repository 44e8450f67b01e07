import {
  Cause,
  type CodeEnd,
  type CodeError,
  type CodeResult as ResultMessage,
  type Explanation,
  type Kernel,
} from '../shared/api.js';
import { CasuloError, hasReason } from '../shared/errors.js';
import { MIB } from '../shared/units.js';
import { type Link, present } from './api.js';
import { check, checkOptions, is } from './checks.js';
import { type CodeResult, codeResultOf, type CodeTable } from './code-results.js';
import { durationOf } from './requests.js';
import { Tail } from './tail.js';

const KEPT_RESULTS = { count: 1000, bytes: 64 * MIB };
const INTERRUPTED: CodeEnd = {
  explanation: { cause: Cause.REQUESTED, message: 'The code was interrupted on request.', memoryKill: undefined },
  kernelLost: false,
  count: 0,
};

export interface KernelOptions {
  /** Your own name for another kernel, with variables of its own. Default: the computer's usual one. */
  kernelId?: string;
}

export interface StartKernelOptions extends KernelOptions {
  /** Where the kernel starts, if this call starts it. Relative paths start at /workspace. */
  cwd?: string;
}

export interface RunCodeOptions extends StartKernelOptions {
  /** For this code alone. */
  env?: Record<string, string>;
  /** Interrupts the code, which then ends with the cause TIMED_OUT. */
  timeoutMs?: number;
  /** Called as output arrives. The next piece waits for a promise that these return. */
  onStdout?: (text: string) => unknown;
  onStderr?: (text: string) => unknown;
  onResult?: (result: CodeResult) => unknown;
  /** Called before any output, with what is returned as `restarted`. */
  onRestarted?: (why: Explanation) => unknown;
  /** Interrupts the code. The call then returns the output so far, with the cause REQUESTED. */
  signal?: AbortSignal;
}

export interface CodeRun {
  stdout: string;
  stderr: string;
  /** All that it displayed, and its value, in order. */
  results: CodeResult[];
  /** That of its last expression, unless that is None. */
  value?: CodeResult;
  /** The PNGs among the results. */
  charts: Buffer[];
  /** The tables among them. */
  tables: CodeTable[];
  /** The exception that it did not catch. */
  error?: CodeError;
  /** Why it ended: COMPLETED, FAILED for an exception, or what cut it short. */
  explanation: Explanation;
  /** Set if the variables of earlier calls were gone before this code ran. It says why. */
  restarted?: Explanation;
  /** The kernel died under this code, with its variables. The next call starts a new one. */
  kernelLost: boolean;
  /** Something is missing here: each stream keeps its last 8 Mi characters, and `results` its last 1,000 or 64 MiB. */
  truncated: boolean;
}

const KERNEL_OPTIONS = { kernelId: is.text };
const START_OPTIONS = { ...KERNEL_OPTIONS, cwd: is.text };
const RUN_OPTIONS = {
  ...START_OPTIONS,
  env: is.variables,
  timeoutMs: is.milliseconds,
  onStdout: is.callback,
  onStderr: is.callback,
  onResult: is.callback,
  onRestarted: is.callback,
  signal: is.signal,
};

/** What one run has sent so far. */
class Collected {
  readonly stdout = new Tail();
  readonly stderr = new Tail();
  error?: CodeError;
  restarted?: Explanation;
  private readonly kept: { result: CodeResult; bytes: number }[] = [];
  private keptBytes = 0;
  private dropped = false;

  keep(message: ResultMessage): CodeResult {
    const result = codeResultOf(message);
    const bytes = Object.values(result.data).reduce(
      (sum, { length }) => sum + length,
      message.table?.rowsJson.length ?? 0,
    );
    this.kept.push({ result, bytes });
    this.keptBytes += bytes;
    while (this.kept.length > KEPT_RESULTS.count || this.keptBytes > KEPT_RESULTS.bytes) {
      this.keptBytes -= present(this.kept.shift()).bytes;
      this.dropped = true;
    }
    return result;
  }

  ended({ explanation, kernelLost }: CodeEnd): CodeRun {
    const results = this.kept.map(({ result }) => result);
    return {
      stdout: this.stdout.text,
      stderr: this.stderr.text,
      results,
      value: results.findLast(({ isValue }) => isValue),
      charts: results.flatMap(({ png }) => (png ? [png] : [])),
      tables: results.flatMap(({ table }) => table ?? []),
      error: this.error,
      explanation: present(explanation),
      restarted: this.restarted,
      kernelLost,
      truncated: this.dropped || this.stdout.truncated || this.stderr.truncated,
    };
  }
}

export async function runCode(
  { api }: Link,
  place: { computerId: string; turnId: string },
  code: string,
  options: RunCodeOptions,
): Promise<CodeRun> {
  check('code', code, is.text);
  checkOptions('runCode', options, RUN_OPTIONS);
  const { kernelId, cwd, env, timeoutMs, signal } = options;
  signal?.throwIfAborted();
  const run = new Collected();
  let end: CodeEnd | undefined;
  let sent = false;
  try {
    // Code is sent only once, so this call, which can be repeated, waits for a coordinator first.
    await api.code.listKernels({ computerId: place.computerId }, { signal });
    sent = true;
    // The signal closes the stream. InterruptKernel could hit another call's code, while this one waits behind it.
    const request = { ...place, code, kernelId, cwd, env, timeout: durationOf(timeoutMs) };
    for await (const { event } of api.code.runCode(request, { signal })) {
      if (event?.$case === 'stdout' || event?.$case === 'stderr') {
        run[event.$case].add(event.value);
        await options[event.$case === 'stdout' ? 'onStdout' : 'onStderr']?.(event.value);
      } else if (event?.$case === 'result') {
        const result = run.keep(event.value);
        await options.onResult?.(result);
      } else if (event?.$case === 'restarted') {
        run.restarted = event.value;
        await options.onRestarted?.(event.value);
      } else if (event?.$case === 'error') run.error = event.value;
      else if (event?.$case === 'end') end = event.value;
    }
    if (!end) throw new CasuloError('UNAVAILABLE', 'The stream ended before the code did.');
  } catch (error) {
    if (signal?.aborted && hasReason(error, 'CANCELLED')) end ??= INTERRUPTED;
    if (!end) throw sent ? notToBeRepeated(error) : error;
  }
  return run.ended(end);
}

function notToBeRepeated(error: unknown): unknown {
  if (!(error instanceof CasuloError && error.retryable)) return error;
  const message = `${error.message} The code may have run, in whole or in part, so it was not sent again.`;
  return new CasuloError(error.reason, message, error.code, false);
}

/** A computer's Python kernels. `runCode` starts one by itself. */
export class Kernels {
  /** @internal */
  constructor(
    private readonly link: Link,
    private readonly computerId: string,
  ) {}

  /** Raises KeyboardInterrupt in the code that is running, whoever sent it. The variables stay. */
  async interrupt(options: KernelOptions = {}): Promise<void> {
    checkOptions('interrupt', options, KERNEL_OPTIONS);
    await this.link.api.code.interruptKernel({ ...options, computerId: this.computerId });
  }

  /** Ahead of its first use. One that runs is left as it is. */
  async start(options: StartKernelOptions = {}): Promise<Kernel> {
    checkOptions('start', options, START_OPTIONS);
    return present((await this.link.api.code.startKernel({ ...options, computerId: this.computerId })).kernel);
  }

  /** Starts it anew, with no variables. */
  async restart(options: StartKernelOptions = {}): Promise<Kernel> {
    checkOptions('restart', options, START_OPTIONS);
    const request = { ...options, computerId: this.computerId, restart: true };
    return present((await this.link.api.code.startKernel(request)).kernel);
  }

  /** Frees its memory, and drops its variables. */
  async stop(options: KernelOptions = {}): Promise<void> {
    checkOptions('stop', options, KERNEL_OPTIONS);
    await this.link.api.code.stopKernel({ ...options, computerId: this.computerId });
  }

  /** Those that were started and not stopped. It does not wake the computer. */
  async list(): Promise<Kernel[]> {
    return (await this.link.api.code.listKernels({ computerId: this.computerId })).kernels;
  }
}
