import { once } from 'node:events';
import { constants } from 'node:os';
import { Cause, type Question, type User, type Workspace } from '../../client/index.js';
import { Turn } from '../../client/turn.js';
import { feed } from '../../client/workspace.js';
import { messageOf } from '../../shared/errors.js';
import { shellQuote } from '../shell-quote.js';
import { inConversation, type TurnFlags, visitOf, withClient } from '../connect.js';
import { note } from '../output.js';
import { heldNotice } from '../questions.js';

export interface ExecFlags extends TurnFlags {
  cwd?: string;
  env?: Record<string, string>;
  timeout?: number;
  user?: User;
  clean?: boolean;
  acceptLoss?: boolean;
  background?: boolean;
}

/** One word is a line for bash. Several are a program and its arguments, each passed as it was typed. */
export function commandLine(words: string[]): string {
  return words.length === 1 ? words.join('') : words.map(shellQuote).join(' ');
}

export async function exec(conversationId: string, words: string[], flags: ExecFlags): Promise<void> {
  const conversation = { ...visitOf(conversationId, flags), clean: flags.clean, acceptLoss: flags.acceptLoss };
  const onQuestion = (question: Question): void => note(heldNotice(conversationId, flags, question));
  process.exitCode = await withClient(flags, (casulo) =>
    inConversation(casulo, { ...conversation, onQuestion }, (workspace, lost) => {
      if (lost) note(`since this conversation's last turn: ${lost}`);
      return run(workspace, commandLine(words), flags);
    }),
  );
}

async function run(workspace: Workspace, line: string, flags: ExecFlags): Promise<number> {
  const { cwd, env, timeout, user, background } = flags;
  const stdin = !process.stdin.isTTY && !background;
  const command = await workspace.spawn(line, { cwd, env, timeoutMs: timeout, user, stdin, background });
  if (background) {
    note(`started in the background as ${command.id}`);
    return 0;
  }

  let interruption: NodeJS.Signals | undefined;
  const interrupt = (signal: NodeJS.Signals): void => {
    // A second Ctrl-C stops asking nicely.
    command.kill(interruption ? 'SIGKILL' : signal).catch(() => undefined);
    interruption ??= signal;
  };
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) process.on(signal, interrupt);
  // As in a pipeline, the command ends when its reader has.
  process.stdout.removeAllListeners('error').on('error', () => interrupt('SIGPIPE'));

  let ended = false;
  if (stdin) {
    feed(command, process.stdin).catch(
      (error: unknown) => ended || note(`the input was cut short: ${messageOf(error)}`),
    );
  }
  for await (const { stream, data } of command.bytes()) {
    if (interruption === 'SIGPIPE' || process[stream].write(data)) continue;
    await once(process[stream], 'drain').catch(() => undefined);
  }
  const { exitCode, explanation } = await command.wait();
  ended = true;

  if (command.skippedBytes > 0)
    note(`${command.skippedBytes} bytes of output were lost while the connection was down.`);
  if (explanation.memoryKill || explanation.refusals || (explanation.cause !== Cause.EXITED && !interruption))
    note(explanation.message);
  if (explanation.cause === Cause.APPROVAL_PENDING && workspace instanceof Turn && !interruption)
    note('a question ends with its turn, so run the command again, and answer while it waits.');
  return interruption === 'SIGPIPE' ? 128 + constants.signals.SIGPIPE : exitCode;
}
