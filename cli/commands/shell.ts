import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { Cause, type Command, type Question, type Workspace } from '../../client/index.js';
import { Turn } from '../../client/turn.js';
import { hasReason, messageOf, SetupError } from '../../shared/errors.js';
import { parseNetwork } from '../../shared/network.js';
import { computerOf, inConversation, type TurnFlags, visitOf, withClient } from '../connect.js';
import { EscapeWatcher } from '../escape.js';
import { note } from '../output.js';
import { heldNotice } from '../questions.js';
import { withoutQueries } from '../scrollback.js';
import { typedCommand } from '../shell-quote.js';
import { commandLine } from './exec.js';

/** Undoes what a full-screen program leaves on when it is cut off: its screen, mouse reports, paste marks, hidden cursor. */
const RESET_MODES =
  '\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[?1l\x1b[?25h\x1b[m\x1b[r\x1b[999;1H';

export interface ShellFlags extends TurnFlags {
  attach?: string;
  ask: boolean;
}

const size = (): { columns: number; rows: number } => ({
  columns: process.stdout.columns || 80,
  rows: process.stdout.rows || 24,
});

export async function shell(conversationId: string, words: string[], flags: ShellFlags): Promise<void> {
  if (!process.stdin.isTTY) throw new SetupError('A shell needs a terminal. For scripts and pipes, use "casulo exec".');
  if (flags.attach && words.length > 0) throw new SetupError('Give either --attach or a command.');
  const conversation = visitOf(conversationId, flags);
  await withClient(flags, async (casulo) => {
    const attached = flags.attach ? await computerOf(casulo, conversation) : undefined;
    const { agent } = await casulo.api.agents.getAgent({ agentId: flags.agent });
    // The shell belongs to no turn, so it outlasts any, and the conversation's agent can go on working beside it.
    const use = (computerId: string): Promise<void> =>
      session(casulo.computer(computerId), conversationId, words, flags);
    if (!flags.ask || !parseNetwork(agent?.network ?? []).ask)
      return use(
        attached?.id ?? (await inConversation(casulo, conversation, ({ computerId }) => Promise.resolve(computerId))),
      );
    // The terminal is raw by then.
    const onQuestion = (question: Question): void =>
      void process.stderr.write(`\ncasulo: ${heldNotice(conversationId, flags, question)}\n`.replaceAll('\n', '\r\n'));
    await inConversation(casulo, { ...conversation, onQuestion }, (workspace) => {
      note(
        workspace instanceof Turn
          ? 'only a turn can ask about a host, so this shell keeps one open, and the conversation can begin no other. --no-ask leaves it free.'
          : "the conversation has an open turn. A host that the agent's network lacks is asked about while that is busy, and refused otherwise.",
      );
      if (workspace instanceof Turn) endWithProcess(workspace);
      return use(workspace.computerId);
    });
  });
}

/** Otherwise a window that is closed would block the conversation until the signal timeout. */
function endWithProcess(turn: Turn): void {
  const leave = (signal: NodeJS.Signals): void => {
    const die = (): void => void process.removeAllListeners(signal).kill(process.pid, signal);
    turn.end().then(die, die);
  };
  process.once('SIGHUP', leave).once('SIGTERM', leave);
  for (const stream of [process.stdout, process.stderr])
    stream.removeAllListeners('error').on('error', () => leave('SIGHUP'));
}

async function session(computer: Workspace, conversationId: string, words: string[], flags: ShellFlags): Promise<void> {
  const command = await open(computer, words, flags.attach);
  if (await interact(command)) {
    const { exitCode, explanation } = await command.wait();
    if (explanation.cause !== Cause.EXITED || explanation.memoryKill || explanation.refusals) note(explanation.message);
    process.exitCode = exitCode;
  } else {
    const agent = flags.agent === 'default' ? [] : ['--agent', flags.agent];
    note(`detached. To return: ${typedCommand('shell', ...agent, conversationId, '--attach', command.id)}`);
  }
}

async function open(computer: Workspace, words: string[], attach: string | undefined): Promise<Command> {
  if (!attach) {
    const processId = `shell-${randomUUID().slice(0, 8)}`;
    return computer.spawn(words.length > 0 ? commandLine(words) : 'bash', { terminal: size(), processId });
  }
  const replay = await computer.attach(attach, { replayOnly: true });
  const chunks: Uint8Array[] = [];
  for await (const { data } of replay.bytes()) chunks.push(data);
  const scrollback = Buffer.concat(chunks);
  const command = await computer.attach(attach, { offset: scrollback.length + replay.skippedBytes });
  // Two sizes, so that a full-screen program draws itself again even if the size is the same.
  await command.resize({ ...size(), rows: size().rows + 1 });
  await command.resize(size());
  process.stdout.write(withoutQueries(scrollback));
  return command;
}

/** True if the command ended, and false if the person left it running. */
async function interact(command: Command): Promise<boolean> {
  const { stdin, stdout } = process;
  const escape = new EscapeWatcher();
  let detached = false;
  const type = async (): Promise<void> => {
    // What is typed while a write is under way goes in the next one.
    for await (const typed of stdin as AsyncIterable<Buffer>) {
      const { data, leave } = escape.push(typed);
      if (leave) break;
      await Promise.race([command.write(data).catch(complain), new Promise((resolve) => setTimeout(resolve, 100))]);
    }
    detached = true;
    command.detach();
  };
  const complain = (error: unknown): void => void (hasReason(error, 'INPUT_CLOSED') || note(`${messageOf(error)}\r`));
  const restore = rawMode();
  stdout.on('resize', () => void command.resize(size()).catch(() => undefined));
  type().catch(complain);
  try {
    for await (const { data } of command.bytes()) if (!stdout.write(data)) await once(stdout, 'drain');
    return true;
  } catch (error) {
    stdout.write(`${RESET_MODES}\r\n`);
    if (detached) return false;
    throw error;
  } finally {
    restore();
  }
}

/** Node's raw mode still turns a newline into a carriage return too, which misplaces a full-screen program's cursor. */
function rawMode(): () => void {
  const stty = (...args: string[]): string =>
    execFileSync('stty', args, { stdio: ['inherit', 'pipe', 'inherit'], encoding: 'utf8' });
  const saved = stty('-g').trim();
  stty('raw', '-echo');
  return () => void stty(saved);
}
