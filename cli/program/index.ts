// Every command and its flags. A command's code loads only when it runs, so `casulo exec` loads no daemon.
import { Command, Option } from 'commander';
import { DEFAULT_NODE_ADDRESS } from '../../shared/connection.js';
import { HOST_SETS } from '../../shared/host-sets.js';
import { packageVersion } from '../../shared/package-root.js';
import * as flags from '../flags.js';
import { typeInTenant } from '../shell-quote.js';
import { bytes, checkpointCount, duration, list, nonEmpty, variables, wholeNumber } from '../values.js';
import { addCheckpoints, addHistory } from './checkpoints.js';
import { about, acceptLossFlag, agentFlag, labelFilter, labelling, load, reporting } from './common.js';
import { addFleet } from './fleet.js';
import { addCommands, addFiles, addPython, addScreen } from './inside.js';
import { addCredentials, addHosts } from './network.js';
import { addTenants } from './tenants.js';

const { withFlags } = flags;
const NO_WAIT = "return at once; the environment's build goes on either way";

export function createProgram(): Command {
  const program = new Command('casulo')
    .description('A computer for each conversation with an AI agent.')
    .version(packageVersion())
    .enablePositionalOptions()
    .exitOverride()
    .hook('preAction', (_, command) => typeInTenant(command.opts<Partial<flags.ConnectFlags>>().tenant))
    .configureOutput({ outputError: (text, write) => write(text.replace(/^error:/, 'casulo:')) });
  addRunning(program.commandsGroup('Run Casulo:'));
  addCommands(program.commandsGroup("Work in a conversation's computer:"));
  addPython(program);
  addFiles(program);
  addScreen(program);
  labelling(withFlags(program.command('mcp <conversation>'), agentFlag(), flags.connectFlags()))
    .description('give an MCP client its shell, Python, files and browser, on standard input and output')
    .action(load(() => import('../commands/mcp.js'), 'mcp'));
  addE2b(program.command('e2b').description('run programs that were written for E2B'));
  addHistory(program.commandsGroup('Go back to earlier files:'));
  addCheckpoints(program.command('checkpoint').description('save files under a name, and use any checkpoint'));
  addHosts(program.commandsGroup('Control what computers reach:'));
  addCredentials(
    program.command('credential').description('set, remove and list keys that computers use without seeing them'),
  );
  addManaging(program.commandsGroup('Manage computers and agents:'));
  addAgents(program.command('agent').description('make, show and delete agents'));
  addTenants(program.commandsGroup('Serve many customers:'));
  addFleet(program.commandsGroup('Operate a fleet:'));
  addHost(program.commandsGroup('Prepare a host:'));
  return program.helpCommand(false);
}

function addRunning(program: Command): void {
  withFlags(
    program.command('up').description('run a coordinator, a node agent and NATS on this machine'),
    flags.daemonFlags('warn'),
    flags.coordinatorFlags(),
    flags.natsFlags('use this NATS server, with JetStream, instead of starting one'),
    flags.upFlags(),
    flags.capacityFlags(),
  ).action(load(() => import('../commands/up.js'), 'up'));

  reporting(withFlags(program.command('down'), [flags.poolDirFlag()], flags.imageFlags(), flags.keyFlags()))
    .description("discard every tenant's computers, or those of --tenant, with their files")
    .option('--all', "also delete its named checkpoints, and remove its agents' environments")
    .action(load(() => import('../commands/down.js'), 'down'));

  withFlags(
    program.command('demo').description('play two failures that Casulo prevents, and an undo, in about a minute'),
    [...flags.dataFlags(), ...flags.imageFlags()].map((option) => option.hideHelp()),
  ).action(load(() => import('../commands/demo.js'), 'demo'));

  withFlags(
    program.command('coordinator').description('run the coordinator alone'),
    flags.daemonFlags('info'),
    flags.coordinatorFlags(DEFAULT_NODE_ADDRESS),
    flags.natsFlags('a NATS server with JetStream'),
  ).action(load(() => import('../commands/coordinator.js'), 'coordinator'));

  const ofNode = (command: Command): Command =>
    withFlags(command, flags.daemonFlags('info'), flags.nodeAgentFlags(), flags.capacityFlags());
  const nodeAgent = ofNode(program.command('node-agent').description("run this host's computers for a coordinator"))
    .enablePositionalOptions()
    .action(load(() => import('../commands/node-agent.js'), 'nodeAgent'));
  ofNode(nodeAgent.command('install').description('join, make the images, check the host, and start a systemd unit'))
    .addOption(
      new Option('--pull <repository>', 'pull the images from here instead of building them').conflicts('base'),
    )
    .option('--base <image>', 'build them on your own Debian-based image')
    .option('--unit-dir <folder>', 'only write the unit, in this folder')
    .action(load(() => import('../commands/install.js'), 'install'));

  const gateways = (): Promise<typeof import('../commands/gateways.js')> => import('../commands/gateways.js');
  const gateway = withFlags(program.command('gateway'), flags.gatewayFlags())
    .description('serve screens, previews and file links straight from the nodes')
    .enablePositionalOptions()
    .action(load(() => import('../commands/gateway.js'), 'gateway'));
  reporting(gateway.command('join-command').description('print the line that runs a gateway, with a new token'))
    .addOption(new Option('--name <name>', 'of the token').argParser(nonEmpty).default('gateway'))
    .action(load(gateways, 'joinCommand'));
  reporting(gateway.command('ls').description('list the gateways that are connected')).action(load(gateways, 'ls'));
  // These run a daemon by themselves, so a mistyped subcommand reads as a stray argument.
  for (const daemon of [nodeAgent, gateway])
    daemon.showHelpAfterError(`"casulo ${daemon.name()} --help" lists its commands and flags.`);
}

function addE2b(e2b: Command): void {
  reporting(e2b.command('env').description("print the variables that point E2B's SDKs here, with a key"))
    .addOption(new Option('--name <name>', 'of the token that is made as the key').argParser(nonEmpty).default('e2b'))
    .option('--expires <duration>', 'how long the key works; by default until it is revoked', duration)
    .addHelpText('after', '\nTo set them in this shell: eval "$(casulo e2b env)"')
    .action(load(() => import('../commands/e2b.js'), 'e2bEnv'));
}

function addManaging(program: Command): void {
  const computers = (): Promise<typeof import('../commands/computers.js')> => import('../commands/computers.js');

  reporting(program.command('ls').description('list the computers'))
    .option('-a, --agent <id>', "only this agent's")
    .option('--all', 'discarded ones too')
    .option('--search <text>', "only those with this text in their id, their agent's or a conversation's")
    .option('--out-of-memory', 'only those on which work has run out of memory')
    .addOption(labelFilter())
    .action(load(computers, 'ls'));

  reporting(withFlags(program.command('resize <conversation> <size>'), agentFlag()))
    .description("change the size of a conversation's computer")
    .action(load(computers, 'resize'));

  about(program, 'hibernate', "hibernate a conversation's idle computer now", true).action(
    load(computers, 'hibernate'),
  );

  reporting(withFlags(program.command('rm <conversation...>'), agentFlag()))
    .description("discard conversations' computers, with their files")
    .action(load(computers, 'rm'));

  const saving = (): Promise<typeof import('../commands/saving.js')> => import('../commands/saving.js');
  about(program, 'save', "wait until a conversation's files are in the object store", true).action(
    load(saving, 'save'),
  );
  about(program, 'archive', 'stop its computer, save it and take it off its node', true).action(
    load(saving, 'archive'),
  );
  about(program, 'retrieve', 'bring its computer from the object store, ahead of its next use', true)
    .addOption(acceptLossFlag())
    .action(load(saving, 'retrieve'));

  reporting(program.command('sizes').description('list the sizes')).action(load(computers, 'sizes'));
}

function addAgents(agent: Command): void {
  const module = (): Promise<typeof import('../commands/agent.js')> => import('../commands/agent.js');
  reporting(agent.command('put <id>').description('make an agent, or change the settings that are given'))
    .option('--size <size>', 'see "casulo sizes"')
    .option('--max-size <size>', 'grow up to this size instead of running out of memory; "" for never')
    .addOption(new Option('--kind <kind>', 'an app always has the largest size').choices(['chat', 'app']))
    .option('--shared', 'one computer for all its conversations')
    .option('--no-shared', 'one computer for each')
    .option('--start-command <line>', 'for an app: what to keep running; "" removes it')
    .option(
      '--network <entry,...>',
      `what it may reach: none, or any of internet, names (github.com, "*.npmjs.org", github.com:22), ranges (10.1.0.0/16), sets (${[...HOST_SETS.keys()].join(', ')}), and ask, to ask the person about other names`,
      list,
    )
    .option('--disk <size>', "each computer's disk allowance, such as 5gb; 0 for the default", bytes)
    .option('--max-computers <count>', 'the most computers that it may have; 0 for no limit', wholeNumber)
    .option('--keep-files <duration>', 'how long unused files are kept, such as 90d or forever; "" for the default')
    .option('--locale <locale>', 'the language of explanations: en or pt-BR')
    .option('-e, --env <NAME=value>', 'replace its variables with these; may be repeated', variables)
    .option('--secret <NAME[=value]>', 'replace all its secrets with these; see "casulo agent secret"', variables)
    .option('--clear-env', 'remove its variables')
    .option('--clear-secrets', 'remove its secrets')
    .option('--setup <script>', 'bash that prepares the files which new computers start from; "" removes it')
    .addOption(
      new Option('--checkpoint <name>', 'start new computers from this instead; "" removes it').conflicts('setup'),
    )
    .option('--checkpoints <count>', 'how many turns can be undone; 0 for none, "" for the default', checkpointCount)
    .option('--no-wait', NO_WAIT)
    .action(load(module, 'put'));
  reporting(agent.command('apply <file>').description('make agents match a YAML or JSON file; - reads standard input'))
    .option('--no-wait', NO_WAIT)
    .action(load(() => import('../commands/apply.js'), 'apply'));
  addEnvironments(agent);
  addSecrets(
    agent
      .command('secret')
      .description('set, remove and list secrets, which its commands can read; see also "casulo credential"'),
  );
  reporting(agent.command('get <id>').description('show an agent')).action(load(module, 'get'));
  reporting(agent.command('advise <id>').description('name the smallest size that fits its recent turns')).action(
    load(module, 'advise'),
  );
  reporting(agent.command('ls').description('list the agents')).action(load(module, 'ls'));
  reporting(agent.command('rm <id>').description('delete an agent, with its computers and turns')).action(
    load(module, 'rm'),
  );
}

function addEnvironments(agent: Command): void {
  const module = (): Promise<typeof import('../commands/environment.js')> => import('../commands/environment.js');
  reporting(agent.command('environment <id>').description("show its environment's latest build, with the log"))
    .addOption(new Option('-f, --follow', 'print the log until the build is over').conflicts('json'))
    .action(load(module, 'show'));
  reporting(agent.command('rebuild <id>').description('build its environment again, though nothing has changed'))
    .option('--no-wait', NO_WAIT)
    .action(load(module, 'rebuild'));
}

function addSecrets(secret: Command): void {
  const module = (): Promise<typeof import('../commands/secret.js')> => import('../commands/secret.js');
  reporting(secret.command('set <id> <NAME...>'))
    .description('add or replace a secret, whose value is typed unseen or piped in')
    .option('--from-env', 'take each value from your variable of that name')
    .action(load(module, 'set'));
  reporting(secret.command('rm <id> <NAME...>').description('remove secrets')).action(load(module, 'rm'));
  reporting(secret.command('ls <id>').description('list their names')).action(load(module, 'ls'));
}

function addHost(program: Command): void {
  withFlags(program.command('doctor'), flags.jsonFlag(), flags.dataFlags(), flags.poolFlags(), flags.storeFlags())
    .description('say what is missing on this host, and how to fix it')
    .action(load(() => import('../commands/doctor.js'), 'doctor'));

  const orphans = program.command('orphans').description('list and remove containers that no node agent knows');
  withFlags(orphans.command('ls'), flags.jsonFlag(), flags.dataFlags())
    .description("list this host's, such as those of a data folder that was deleted")
    .action(load(() => import('../commands/orphans.js'), 'ls'));
  withFlags(orphans.command('rm [container...]'), flags.dataFlags())
    .description('delete them, with their files')
    .option('--all', 'all that "ls" lists')
    .action(load(() => import('../commands/orphans.js'), 'rm'));

  const images = program.command('images').description("build or pull the computers' images");
  withFlags(images.command('pull <repository>'), flags.dataFlags(), flags.imageFlags())
    .description('take the eight images from a repository whose tags are the sizes')
    .action(load(() => import('../commands/images.js'), 'imagesPull'));
  withFlags(images.command('build'), flags.dataFlags(), flags.imageFlags())
    .description('make the eight images, unless they are current')
    .option('--base <image>', 'your own Debian-based image, kept for later builds; "" returns to plain Debian')
    .option('--force', 'build them again, with the latest packages')
    .option('--verbose', 'print all that the tools say')
    .action(load(() => import('../commands/images.js'), 'imagesBuild'));
}
