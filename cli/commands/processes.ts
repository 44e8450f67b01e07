import { once } from 'node:events';
import { Cause, Process, ProcessRole } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { word } from '../../shared/word.js';
import { type ConversationFlags, withComputerInPlace } from '../connect.js';
import { note, say, sayJson, sayTable } from '../output.js';

export function ps(
  conversationId: string,
  flags: ConversationFlags & { all?: boolean; json?: boolean },
): Promise<void> {
  return withComputerInPlace(conversationId, flags, async (computer) => {
    const processes = (await computer.processes()).filter((process) => flags.all || !process.exit);
    if (flags.json) return sayJson(processes.map((process) => Process.toJSON(process)));
    if (processes.length === 0)
      return say(flags.all ? 'Nothing has run.' : 'Nothing is running. --all shows what has ended.');
    sayTable(
      ['PROCESS', 'KIND', 'STATE', 'COMMAND'],
      processes.map((process) => [process.id, kindOf(process), stateOf(process), process.command]),
    );
  });
}

function kindOf({ service, terminal, role }: Process): string {
  return service || (terminal ? 'terminal' : word(role));
}

function stateOf({ exit }: Process): string {
  if (!exit?.explanation) return 'running';
  return exit.explanation.cause === Cause.EXITED ? `exited ${exit.code}` : `ended (${word(exit.explanation.cause)})`;
}

export function logs(
  conversationId: string,
  id: string | undefined,
  flags: ConversationFlags & { follow?: boolean },
): Promise<void> {
  return withComputerInPlace(conversationId, flags, async (computer) => {
    const command = await computer.attach(id ?? latestOf(await computer.processes()), { replayOnly: !flags.follow });
    let told = 0;
    for await (const { stream, data } of command.bytes()) {
      if (command.skippedBytes > told) note(`${command.skippedBytes - told} bytes of output are no longer kept here.`);
      told = command.skippedBytes;
      if (!process[stream].write(data)) await once(process[stream], 'drain');
    }
    if (flags.follow) note((await command.wait()).explanation.message);
  });
}

function latestOf(processes: Process[]): string {
  const own = processes.filter(
    ({ role, service }) => role === ProcessRole.BACKGROUND && (!service || service === 'app'),
  );
  const latest = own.findLast(({ exit }) => !exit) ?? own.at(-1);
  if (latest) return latest.id;
  throw new CasuloError(
    'PROCESS_NOT_FOUND',
    'The computer has no background process. Name one from "casulo ps --all".',
  );
}

export function kill(
  conversationId: string,
  processId: string,
  flags: ConversationFlags & { signal?: string },
): Promise<void> {
  return withComputerInPlace(conversationId, flags, async (computer, casulo) => {
    // An interactive shell ignores SIGTERM.
    const inTerminal = (await computer.processes()).some(({ id, terminal }) => id === processId && terminal);
    const signal = flags.signal ?? (inTerminal ? 'SIGHUP' : 'SIGTERM');
    await casulo.api.processes.killProcess({ computerId: computer.computerId, processId, signal });
  });
}
