// The commands of someone who serves many customers.
import { type Command, Option } from 'commander';
import { natsFlags, withFlags } from '../flags.js';
import { moment, month } from '../times.js';
import { bytes, count, entries, list, nonEmpty, tenantId, wholeNumber } from '../values.js';
import { about, labelFilter, load, reporting } from './common.js';

const TIME = 'a date or time such as 2027-01-31T14:00, in UTC unless it has an offset, or a duration ago such as 7d';

export function addTenants(program: Command): void {
  addTenant(program.command('tenant').description('make and show tenants, with their quotas'));
  addUsage(program);
  addEvents(program);
  addWebhooks(program.command('webhook').description('have events sent to a URL, and see what failed'));
  addErasing(program.command('erase').description('remove every trace of a conversation, an agent or a tenant'));
}

function addTenant(tenant: Command): void {
  const module = (): Promise<typeof import('../commands/tenant.js')> => import('../commands/tenant.js');
  reporting(tenant.command('put').description('make a tenant, or change the settings that are given'))
    .argument('<id>', 'lower-case letters, digits, - and _', tenantId)
    .option('--memory <size>', 'the sizes of its running computers together, such as 8gb; 0 for no limit', bytes)
    .option('--busy-turns <count>', 'how many of its turns may be busy at once; 0 for no limit', wholeNumber)
    .option('--stored <size>', 'what its disks and named checkpoints may hold, such as 100gb; 0 for no limit', bytes)
    .option('--max-size <size>', 'its largest computer, from "casulo sizes"; "" for any')
    .option(
      '--private-ranges <range,...>',
      'those that its agents may open, such as 10.1.0.0/16, or any; "" for none',
      entries,
    )
    .option('--webhook-ranges <range,...>', 'the private ranges that its webhooks may be in; "" for none', entries)
    .action(load(module, 'put'));
  reporting(tenant.command('ls').description('list the tenants, with their use')).action(load(module, 'ls'));
  reporting(tenant.command('show').description("show a tenant's quotas, and how much of them is in use"))
    .argument('[id]', "by default your token's own", tenantId)
    .action(load(module, 'show'));
}

function addUsage(program: Command): void {
  const turns = (): Promise<typeof import('../commands/turns.js')> => import('../commands/turns.js');
  reporting(program.command('turns').description('list the turns, newest first'))
    .argument('[conversation]', "only this one's", nonEmpty)
    .option('-a, --agent <id>', "only this agent's", nonEmpty)
    .addOption(labelFilter())
    .option('--limit <count>', 'how many', count, 40)
    .action(load(turns, 'ls'));
  reporting(program.command('receipt').description('show what a turn used and did'))
    .argument('<turn>', 'from "casulo turns"', nonEmpty)
    .action(load(turns, 'receipt'));

  reporting(program.command('usage').description("add up what was used; an admin gets every tenant's, unless --tenant"))
    .option('--since <time>', `${TIME}; by default the beginning`, moment)
    .option('--until <time>', 'likewise, and not itself part of the period; by default now', moment)
    .addOption(
      new Option('--month <year-month>', 'that month in UTC, such as 2027-01')
        .argParser(month)
        .conflicts(['since', 'until']),
    )
    .option('--by <group,...>', 'any of tenant, agent, size and label:NAME; by default tenant', list)
    .option('-a, --agent <id>', "only this agent's", nonEmpty)
    .addOption(labelFilter())
    .addOption(new Option('--csv', 'print CSV, for spreadsheets').conflicts('json'))
    .addHelpText(
      'after',
      `
TURN s is how long computers ran for busy turns, and OUTSIDE s how long they ran
otherwise. Each is followed by its CPU seconds, and by its GB-seconds: those
seconds times the size's memory. STORED GB-h is stored gigabytes times hours.`,
    )
    .action(load(() => import('../commands/usage.js'), 'usage'));
}

const typeFlag = (more = ''): Option =>
  new Option('--type <type,...>', `only these, such as memory or turn.ended${more}`).argParser(entries);

const allTenantsFlag = (): Option =>
  new Option('--all-tenants', "every tenant's events, and the installation's own; for an admin");

function addEvents(program: Command): void {
  const nats = natsFlags('read from this NATS server, instead of from the coordinator');
  withFlags(
    reporting(program.command('events').description("print a tenant's events as they happen")),
    nats.map((option) => option.helpGroup('Straight from NATS:')),
  )
    .option('--since <time>', `start at ${TIME}`, moment)
    .addOption(
      new Option('--cursor <cursor>', 'go on after this, from --json or an earlier run')
        .argParser(nonEmpty)
        .conflicts('since'),
    )
    .option('--until-now', 'print the stored events, by default all, and do not wait for more')
    .addOption(typeFlag())
    .option('--audit', 'only the audit trail: who changed what, and who used the console')
    .option('--conversation <id>', "only this conversation's")
    .addOption(allTenantsFlag())
    .action(load(() => import('../commands/events.js'), 'events'));
}

function addWebhooks(webhook: Command): void {
  const module = (): Promise<typeof import('../commands/webhook.js')> => import('../commands/webhook.js');
  const add = (usage: string, text: string): Command => reporting(webhook.command(usage).description(text));
  add('add <url>', "send the tenant's events there from now on, and print the secret that signs them")
    .addOption(typeFlag())
    .addOption(allTenantsFlag())
    .action(load(module, 'add'));
  add('ls', "list the tenant's webhooks").action(load(module, 'ls'));
  add('show <id>', 'show a webhook, with its latest failures').action(load(module, 'show'));
  add('update <id>', 'change what is given; the events that wait for it are kept')
    .option('--url <url>', 'where its events go', nonEmpty)
    .addOption(typeFlag('; "" for all'))
    .addOption(new Option('--disable', 'let its events wait').conflicts('enable'))
    .option('--enable', 'send them again')
    .action(load(module, 'update'));
  add('rotate <id>', 'print a new secret; the old one signs too for a day').action(load(module, 'rotate'));
  add('rm <id>', 'delete a webhook').action(load(module, 'rm'));
}

function addErasing(erase: Command): void {
  const module = (): Promise<typeof import('../commands/erase.js')> => import('../commands/erase.js');
  const noWait = (): Option => new Option('--no-wait', 'return at once; the erasure goes on either way');
  const asking = (command: Command): Command => command.option('-y, --yes', 'do not ask first').addOption(noWait());
  const force = (): Option => new Option('--force', 'even if it is not found, as after it was deleted');
  asking(about(erase, 'conversation', 'erase its files, checkpoints, saved data, turns and events', true))
    .addOption(force())
    .action(load(module, 'conversation'));
  asking(reporting(erase.command('agent').description('erase an agent with all its conversations')))
    .argument('<id>', "the agent's id", nonEmpty)
    .addOption(force())
    .action(load(module, 'agent'));
  asking(reporting(erase.command('tenant').description("revoke a tenant's tokens, and erase all that it has")))
    .argument('<id>', "the tenant's id", tenantId)
    .action(load(module, 'tenant'));
  reporting(erase.command('ls').description('list the erasures that are not done')).action(load(module, 'ls'));
  reporting(erase.command('status <id>').description('wait for an erasure, and say when it was done'))
    .addOption(noWait())
    .action(load(module, 'status'));
}
