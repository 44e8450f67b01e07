import { once } from 'node:events';
import { mkdir, writeFile } from 'node:fs/promises';
import { constants } from 'node:os';
import { join } from 'node:path';
import { Cause, type CodeResult, type Question, type Workspace } from '../../client/index.js';
import { Kernel } from '../../shared/api.js';
import { errnoOf, SetupError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import {
  type ConversationFlags,
  inConversation,
  type TurnFlags,
  visitOf,
  withClient,
  withComputerInPlace,
} from '../connect.js';
import { amount, note, printable, say, sayJson, sayTable } from '../output.js';
import { heldNotice } from '../questions.js';
import { untilStopped } from '../signals.js';

type KernelFlags = ConversationFlags & { kernel?: string; cwd?: string; json?: boolean };
type PythonFlags = TurnFlags & KernelFlags & { env?: Record<string, string>; timeout?: number; charts?: string };

export async function python(conversationId: string, given: string | undefined, flags: PythonFlags): Promise<void> {
  const code = given ?? (await readCode());
  if (flags.charts) await mkdir(flags.charts, { recursive: true });
  const onQuestion = (question: Question): void => note(heldNotice(conversationId, flags, question));
  process.exitCode = await withClient(flags, (casulo) =>
    inConversation(casulo, { ...visitOf(conversationId, flags), onQuestion }, (workspace, lost) => {
      if (lost) note(`since this conversation's last turn: ${lost}`);
      return run(workspace, code, flags);
    }),
  );
}

async function readCode(): Promise<string> {
  if (process.stdin.isTTY) note('type the code, and then Ctrl-D.');
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    if ((bytes += chunk.length) > LIMITS.commandBytes)
      throw new SetupError(
        `The code is over ${amount(LIMITS.commandBytes)}. Copy it in with "casulo cp", and run it with %run.`,
      );
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

async function run(workspace: Workspace, code: string, flags: PythonFlags): Promise<number> {
  const readerGone = new AbortController();
  // As in a pipeline, the code ends when its reader has.
  process.stdout.removeAllListeners('error').on('error', () => readerGone.abort());
  const signal = AbortSignal.any([untilStopped(), readerGone.signal]);
  const write = async (stream: NodeJS.WriteStream, text: string): Promise<void> => {
    if (!stream.write(text)) await once(stream, 'drain', { signal }).catch(() => undefined);
  };
  const saveChart = chartSaver(flags.charts);
  const { error, explanation } = await workspace.runCode(code, {
    kernelId: flags.kernel,
    cwd: flags.cwd,
    env: flags.env,
    timeoutMs: flags.timeout,
    signal,
    onRestarted: ({ message }) => note(message),
    onStdout: (text) => write(process.stdout, text),
    onStderr: (text) => write(process.stderr, text),
    onResult: ({ png, text }: CodeResult) => (png ? saveChart(png) : write(process.stdout, `${text}\n`)),
  });
  if (error) await write(process.stderr, `${(error.traceback || `${error.name}: ${error.message}`).trimEnd()}\n`);
  const completed = explanation.cause === Cause.COMPLETED;
  const plain = completed || signal.aborted || (error && explanation.cause === Cause.FAILED);
  if (!plain || explanation.memoryKill || explanation.refusals) note(explanation.message);
  if (signal.aborted) return 128 + constants.signals[readerGone.signal.aborted ? 'SIGPIPE' : 'SIGINT'];
  return completed ? 0 : 1;
}

/** Each chart takes the next name that is free, so none replaces a file. */
function chartSaver(folder: string | undefined): (png: Buffer) => Promise<void> {
  let number = 0;
  return async (png) => {
    if (!folder) return note('a chart was drawn. To save charts, give --charts FOLDER.');
    for (;;) {
      const file = join(folder, `chart-${++number}.png`);
      try {
        await writeFile(file, png, { flag: 'wx' });
        return note(`saved ${printable(file)}`);
      } catch (error) {
        if (errnoOf(error) !== 'EEXIST') throw error;
      }
    }
  };
}

export function ls(conversationId: string, flags: KernelFlags): Promise<void> {
  return withComputerInPlace(conversationId, flags, async ({ kernel }) => {
    const kernels = await kernel.list();
    if (flags.json) return sayJson(kernels.map((each) => Kernel.toJSON(each)));
    if (kernels.length === 0) return say('No kernel is running. "casulo python" starts one.');
    sayTable(
      ['KERNEL', 'STATE', 'FOLDER'],
      kernels.map(({ id, busy, cwd }) => [id || '(usual)', busy ? 'busy' : 'idle', cwd || '/workspace']),
    );
  });
}

export function interrupt(conversationId: string, flags: KernelFlags): Promise<void> {
  return withComputerInPlace(conversationId, flags, ({ kernel }) => kernel.interrupt({ kernelId: flags.kernel }));
}

export function restart(conversationId: string, flags: KernelFlags): Promise<void> {
  return withComputerInPlace(conversationId, flags, async ({ kernel }) => {
    await kernel.restart({ kernelId: flags.kernel, cwd: flags.cwd });
  });
}

export function stop(conversationId: string, flags: KernelFlags): Promise<void> {
  return withComputerInPlace(conversationId, flags, ({ kernel }) => kernel.stop({ kernelId: flags.kernel }));
}
