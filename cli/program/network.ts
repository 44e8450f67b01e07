// The commands about what computers reach, and the keys that they use there.
import { type Command, Option } from 'commander';
import { list, nonEmpty } from '../values.js';
import { about, load, reporting } from './common.js';

export function addHosts(program: Command): void {
  const module = (): Promise<typeof import('../commands/hosts.js')> => import('../commands/hosts.js');

  about(program, 'hosts', 'show what a turn reached, was refused and asked about, and the hosts allowed so far', true)
    .option('--turn <id>', 'by default the latest', nonEmpty)
    .addOption(
      new Option('--revoke <host,...>', 'instead, take back what "allow --for conversation" gave')
        .argParser(list)
        .conflicts('turn'),
    )
    .action(load(module, 'hosts'));

  about(program, 'allow', "answer yes to its open turn's question about a host", true)
    .argument('<host...>', 'as the question has it')
    .addOption(new Option('--for <what>', 'how long that lasts').choices(['turn', 'conversation']).default('turn'))
    .action(load(module, 'allow'));

  about(program, 'refuse', 'answer no, for the rest of the turn', true)
    .argument('<host...>', 'as the question has it')
    .action(load(module, 'refuse'));
}

export function addCredentials(credential: Command): void {
  const module = (): Promise<typeof import('../commands/credential.js')> => import('../commands/credential.js');
  const command = (usage: string, description: string): Command =>
    reporting(credential.command(usage).description(description)).option(
      '--conversation <id>',
      "this conversation's own, instead of the agent's",
      nonEmpty,
    );

  command('set <agent> <NAME...>', 'add or replace a credential, whose value is typed unseen or piped in')
    .option('--host <name,...>', "those that get it, such as api.example.com; by default the present one's", list)
    .option('--header <name>', "the header that it is put into; by default the present one's, or Authorization")
    .option('--from-env', 'take each value from your variable of that name')
    .action(load(module, 'set'));
  command('rm <agent> <NAME...>', 'withdraw credentials').action(load(module, 'rm'));
  command('ls <agent>', 'list their names, headers and hosts').action(load(module, 'ls'));
}
