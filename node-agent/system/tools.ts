// Runs the host's own programs. When one fails, the error has the end of what it printed.
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { CasuloError, messageOf } from '../../shared/errors.js';
import { firstAndRest } from '../../shared/rpc/streams.js';

export type Bytes = AsyncIterable<Uint8Array>;

const COMPLAINT_CHARACTERS = 500;
export const TOOL_ENV = { PATH: `${process.env.PATH}:/usr/sbin:/sbin` };

export interface ToolOptions {
  cwd?: string;
  signal?: AbortSignal;
  /** The exit codes that mean success. */
  codes?: number[];
  /** Whatever it says on standard error is a failure, whatever its exit code. */
  silent?: boolean;
}

interface Tool {
  child: ChildProcessWithoutNullStreams;
  finished: Promise<void>;
  complain: (words: Buffer) => void;
}

/** Returns what it printed. */
export async function run(words: string[], options: ToolOptions = {}): Promise<string> {
  const { child, finished, complain } = start(words, options);
  child.stdin.end();
  child.stdout.on('data', (data: Buffer) => options.silent || complain(data));
  return (await Promise.all([text(child.stdout), finished]))[0];
}

export async function* readFrom(words: string[], options: ToolOptions, input: Bytes | Buffer[] = []): Bytes {
  const tool = start(words, options);
  const fed = feed(tool, input);
  fed.catch(() => undefined);
  try {
    yield* tool.child.stdout as AsyncIterable<Buffer>;
    await fed;
  } finally {
    tool.child.kill('SIGKILL');
  }
}

export function writeTo(words: string[], options: ToolOptions, input: Bytes | Buffer[]): Promise<void> {
  const tool = start(words, options);
  tool.child.stdout.on('data', tool.complain);
  return feed(tool, input);
}

export async function sha256Of(bytes: Bytes): Promise<Buffer> {
  const hash = createHash('sha256');
  for await (const data of bytes) hash.update(data);
  return hash.digest();
}

/**
 * Works while a program holds something, such as a lock or a mount. It prints one line once it has that, and lets go
 * when its input closes, which the death of this process also does.
 */
export async function whileHeld<T>(
  words: string[],
  work: (line: string, pid: number) => Promise<T>,
  signal?: AbortSignal,
): Promise<T> {
  const { child, finished } = start(words, { signal });
  try {
    const [line] = await firstAndRest(createInterface({ input: child.stdout }));
    if (line === undefined) await finished;
    return await work(line ?? '', child.pid ?? 0);
  } finally {
    child.stdin.end();
    await finished.catch(() => undefined);
  }
}

/** systemd kills all of a service's processes when that stops or fails, unless they have a scope of their own. */
export function inOwnScope(description: string, words: string[]): string[] {
  if (!existsSync('/run/systemd/system')) return words;
  return ['systemd-run', '--scope', '--collect', '--quiet', `--description=${description}`, ...words];
}

/** One process of the host at a time. */
export function withLock<T>(path: string, work: () => Promise<T>, signal?: AbortSignal): Promise<T> {
  return whileHeld(['flock', '--no-fork', path, 'sh', '-c', 'echo; exec cat'], work, signal);
}

async function feed({ child, finished }: Tool, input: Bytes | Buffer[]): Promise<void> {
  const [ran, fed] = await Promise.allSettled([finished, pipeline(Readable.from(input), child.stdin)]);
  if (fed.status === 'rejected' && fed.reason instanceof CasuloError) throw fed.reason;
  if (ran.status === 'rejected') throw ran.reason;
  if (fed.status === 'rejected') throw failed(messageOf(fed.reason));
}

function start([program = '', ...words]: string[], { cwd, signal, codes = [0], silent }: ToolOptions): Tool {
  const child = spawn(program, words, { cwd, env: TOOL_ENV, signal, killSignal: 'SIGKILL' });
  let complaints = '';
  const complain = (said: Buffer): void =>
    void (complaints = (complaints + said.toString()).slice(-COMPLAINT_CHARACTERS));
  child.stderr.on('data', complain);
  child.stdin.on('error', () => undefined);
  child.on('error', (error) => complain(Buffer.from(error.message)));
  const finished = new Promise<number>((resolve) => child.once('close', resolve)).then((code) => {
    if (!codes.includes(code) || (silent && complaints)) throw failed(complaints.trim() || `${program} did not finish`);
  });
  finished.catch(() => undefined);
  return { child, finished, complain };
}

function failed(cause: string): CasuloError {
  return new CasuloError('COMPUTER_FAILED', `A tool on the computer's host failed: ${cause}`);
}
