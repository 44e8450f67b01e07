// The commands of someone who runs hosts.
import { type Command, Option } from 'commander';
import * as flags from '../flags.js';
import { duration } from '../values.js';
import { load, reporting } from './common.js';

const { withFlags } = flags;

export function addFleet(program: Command): void {
  addNodes(program.command('node').description('add, list, drain and remove hosts'));
  addTokens(program.command('token').description('make, list and revoke API tokens'));
  addKey(program.command('key').description('show and rotate the key that secrets are encrypted with'));
  reporting(program.command('store').description('show the object store, and what is not saved to it yet'))
    .option('--check', 'have the coordinator and each node write an object and read it back')
    .action(load(() => import('../commands/store.js'), 'store'));
  const module = (): Promise<typeof import('../commands/backup.js')> => import('../commands/backup.js');
  withFlags(program.command('backup <file>'), flags.dataFlags(), flags.databaseFlags())
    .description("copy the coordinator's database to a file, while it runs or not")
    .action(load(module, 'backup'));
  withFlags(program.command('restore <file>'), flags.dataFlags(), flags.databaseFlags(), flags.keyFlags())
    .addOption(
      new Option(
        '--drop-secrets',
        "go on without the backup's key, and so without its secrets and saved files",
      ).conflicts('secretsKeyFile'),
    )
    .description('fill a new data folder or an empty PostgreSQL database from a backup')
    .action(load(module, 'restore'));
}

function addNodes(node: Command): void {
  const module = (): Promise<typeof import('../commands/node.js')> => import('../commands/node.js');
  const add = (usage: string, description: string): Command => reporting(node.command(usage).description(description));
  add('join-command', 'print the line that installs a node agent on a host')
    .addOption(
      new Option('--lifetime <duration>', 'how long the line works').argParser(duration).default(duration('1h'), '1h'),
    )
    .action(load(module, 'joinCommand'));
  add('ls', 'list the nodes, with their memory and renewal headroom').action(load(module, 'ls'));
  add('cordon <node>', 'give it no new computers; a node is named by id or host name').action(load(module, 'cordon'));
  add('uncordon <node>', 'give it new computers again, and end a drain').action(load(module, 'uncordon'));
  add('drain <node>', 'move its computers and named checkpoints to other nodes, as turns end')
    .option('--no-wait', 'return at once; the drain goes on either way')
    .action(load(module, 'drain'));
  add('revoke <node>', 'refuse its certificate, and keep its computers for its return').action(load(module, 'revoke'));
  add('recover [node...]', "let lost nodes' computers be restored from the object store, at their next use")
    .option('--all', 'every lost node')
    .option('--accept-loss', 'give up their work that is not saved, for all callers')
    .action(load(module, 'recover'));
  add('rm <node>', 'revoke it and take it off the list')
    .option('--discard-computers', 'give up its computers and named checkpoints, except what is saved')
    .action(load(module, 'rm'));
}

function addKey(key: Command): void {
  const module = (): Promise<typeof import('../commands/key.js')> => import('../commands/key.js');
  reporting(key.command('show').description('name the key in use, and its file')).action(load(module, 'show'));
  reporting(key.command('rotate'))
    .description("encrypt every secret anew with the file's first key; a file that Casulo made gets a new one")
    .action(load(module, 'rotate'));
}

function addTokens(token: Command): void {
  const module = (): Promise<typeof import('../commands/token.js')> => import('../commands/token.js');
  reporting(
    token.command('create <name>').description("make a token, and print its secret; a caller's belongs to --tenant"),
  )
    .addOption(new Option('--role <role>', 'what it may do').choices(['caller', 'admin', 'metrics']).default('caller'))
    .option('--lifetime <duration>', 'how long it works; by default until it is revoked', duration)
    .action(load(module, 'create'));
  reporting(token.command('ls').description('list all tokens, or those of --tenant, without their secrets')).action(
    load(module, 'ls'),
  );
  reporting(token.command('revoke <id>').description('refuse a token, and end its open calls')).action(
    load(module, 'revoke'),
  );
}
