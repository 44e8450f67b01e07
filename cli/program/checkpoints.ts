// The commands that look at a computer's earlier files, and go back to them.
import { type Command, Option } from 'commander';
import { connectFlags, withFlags } from '../flags.js';
import { count, nonEmpty } from '../values.js';
import { about, labelFilter, load, reporting } from './common.js';

export function addHistory(program: Command): void {
  const module = (): Promise<typeof import('../commands/history.js')> => import('../commands/history.js');

  about(program, 'history', 'list its turns, with the checkpoints that they keep, and its undos', true)
    .option('--limit <count>', 'how many turns', count, 40)
    .addOption(labelFilter())
    .addOption(new Option('--drop', 'delete all its automatic checkpoints instead').conflicts(['limit', 'label']))
    .action(load(module, 'history'));

  about(program, 'changes', 'list the paths that a turn created, modified and removed', true)
    .option('--turn <id>', 'by default the latest that changed something and is not undone', nonEmpty)
    .option('--folder <path>', 'only this folder; a relative one starts at /workspace', nonEmpty)
    .action(load(module, 'changes'));

  about(program, 'undo', 'put the files back as a turn found them, and stop the processes', true)
    .option('--turn <id>', 'by default the latest that changed something and is not undone', nonEmpty)
    .action(load(module, 'undo'));

  about(program, 'fork', 'give a new conversation the files as a turn left them', true)
    .argument('<new>', "the new conversation's id")
    .option('--turn <id>', 'by default the latest that has ended, or what an undo has put back since', nonEmpty)
    .option('--to-agent <id>', "the new conversation's agent, if not the same", nonEmpty)
    .action(load(module, 'fork'));
}

/** The ways to say which checkpoint, other than by its name. */
const refFlags = (): Option[] =>
  [
    new Option('--before-turn <id>', 'the files as this turn found them'),
    new Option('--after-turn <id>', 'the files as this turn left them'),
    new Option('--before-restore <id>', 'the files that this undo or restore replaced'),
  ].map((option) => option.argParser(nonEmpty).helpGroup('In place of a name, with an id from "casulo history":'));

export function addCheckpoints(checkpoint: Command): void {
  const module = (): Promise<typeof import('../commands/checkpoint.js')> => import('../commands/checkpoint.js');

  about(checkpoint, 'create', "save a conversation's files under a name, until it is deleted", true)
    .argument('<name>', 'any text, unique in the tenant')
    .action(load(module, 'create'));

  reporting(checkpoint.command('ls').description('list the named checkpoints'))
    .argument('[conversation]', 'only those taken in this one', nonEmpty)
    .option('-a, --agent <id>', "only this agent's", nonEmpty)
    .action(load(module, 'ls'));

  withFlags(about(checkpoint, 'restore', "replace a conversation's files, and stop its processes", true), refFlags())
    .argument('[name]', "the checkpoint's name", nonEmpty)
    .action(load(module, 'restore'));

  // Commander takes no optional argument before one that is needed, so these two sort theirs out themselves.
  const nameThen = (name: string, needed: string, description: string): Command =>
    withFlags(checkpoint.command(name), refFlags())
      .description(description)
      .usage(`[options] [name] <${needed}>`)
      .arguments(`<${needed}> [second]`);
  checkpoint.configureHelp({ subcommandTerm: (command) => `${command.name()} ${command.usage()}` });

  reporting(nameThen('fork', 'conversation', 'start a new conversation from a checkpoint'))
    .addOption(
      new Option('-a, --agent <id>', "its agent, if not the checkpoint's").env('CASULO_AGENT').argParser(nonEmpty),
    )
    .action(load(module, 'fork'));

  withFlags(nameThen('cat', 'path', 'print a file as it was at a checkpoint'), connectFlags()).action(
    load(module, 'cat'),
  );

  reporting(checkpoint.command('rm <name...>').description('delete named checkpoints')).action(load(module, 'rm'));
}
