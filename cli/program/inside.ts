// The commands that work inside one conversation's computer.
import { Argument, type Command, Option } from 'commander';
import * as flags from '../flags.js';
import { bytes, count, duration, nonEmpty, variables, wholeNumber } from '../values.js';
import { about, acceptLossFlag, agentFlag, labelling, load } from './common.js';

export function addCommands(program: Command): void {
  const processes = (): Promise<typeof import('../commands/processes.js')> => import('../commands/processes.js');

  labelling(
    about(program, 'exec', 'run a command, and pass on its output and exit code; a new conversation gets a computer'),
  )
    .usage('[options] <conversation> -- <command...>')
    .showHelpAfterError('Put -- before the command, as in: casulo exec hello -- ls -la')
    .argument('<command...>', 'a program and its arguments, or one quoted line for bash')
    .option('--cwd <folder>', 'where it runs, if not in /workspace')
    .option('-e, --env <NAME=value>', 'set a variable; may be repeated', variables)
    .option('--timeout <duration>', 'kill it after this long', duration)
    .addOption(new Option('--user <user>', 'whom it runs as, if not user').choices(['user', 'root']))
    .option('--background', 'start it, and leave it running')
    .option('--clean', "discard the conversation's computer first")
    .addOption(acceptLossFlag())
    .action(load(() => import('../commands/exec.js'), 'exec'));

  labelling(about(program, 'shell', 'open a terminal; Enter, then ~. leaves it running'))
    .usage('[options] <conversation> [-- <command...>]')
    .argument('[command...]', 'what to run, if not bash')
    .option('--attach <process>', 'return to a terminal, with its scrollback')
    .option('--no-ask', "under ask, do not keep a turn open for the shell's questions")
    .action(load(() => import('../commands/shell.js'), 'shell'));

  about(program, 'ps', 'list the running processes', true)
    .option('--all', 'those that have ended too')
    .action(load(processes, 'ps'));

  about(program, 'logs', "print a process's output")
    .argument('[process]', 'from "casulo ps"; by default the latest background process')
    .option('-f, --follow', 'go on until it ends')
    .action(load(processes, 'logs'));

  about(program, 'kill', 'signal a process and its descendants')
    .argument('<process>', 'from "casulo ps"')
    .option('-s, --signal <name>', 'which signal, if not SIGTERM, or SIGHUP for a terminal')
    .action(load(processes, 'kill'));
}

export function addPython(program: Command): void {
  const module = (): Promise<typeof import('../commands/python.js')> => import('../commands/python.js');
  const which = (): Option =>
    new Option('--kernel <name>', 'another kernel than the usual one, with variables of its own').argParser(nonEmpty);
  labelling(about(program, 'python', 'run Python, whose variables last from one run to the next'))
    .argument('[code]', 'by default, standard input')
    .option('--charts <folder>', 'save its charts in this local folder, as chart-1.png and so on', nonEmpty)
    .option('-e, --env <NAME=value>', 'set a variable for this code alone; may be repeated', variables)
    .option('--timeout <duration>', 'interrupt it after this long', duration)
    .addOption(which())
    .option('--cwd <folder>', 'where the kernel starts, if this starts it')
    .action(load(module, 'python'));

  const kernel = program.command('kernel').description('list, interrupt, restart and stop the kernels that run Python');
  about(kernel, 'ls', 'list those that were started and not stopped', true).action(load(module, 'ls'));
  about(kernel, 'interrupt', 'interrupt the code that is running; the variables stay')
    .addOption(which())
    .action(load(module, 'interrupt'));
  about(kernel, 'restart', 'start it anew, with no variables')
    .addOption(which())
    .option('--cwd <folder>', 'where it starts, if not where it did')
    .action(load(module, 'restart'));
  about(kernel, 'stop', 'end it, which frees its memory').addOption(which()).action(load(module, 'stop'));
}

export function addFiles(program: Command): void {
  labelling(flags.withFlags(program.command('cp'), agentFlag(), flags.connectFlags()))
    .description('copy a file or a folder into or out of a computer')
    .argument('<source>', 'a local path, - for standard input, or CONVERSATION:PATH')
    .argument('<target>', 'a local path, - for standard output, or CONVERSATION:PATH')
    .option('-r, --recursive', 'copy a folder')
    .action(load(() => import('../commands/cp.js'), 'cp'));

  const module = (): Promise<typeof import('../commands/files.js')> => import('../commands/files.js');
  const files = program.command('files').description("list, change, link and watch a computer's files");
  about(files, 'ls', 'list a folder, or describe a file', true).argument('[path]').action(load(module, 'ls'));
  about(files, 'mkdir', 'make a folder, with its parents').argument('<path>').action(load(module, 'mkdir'));
  about(files, 'mv', 'move a file or a folder')
    .arguments('<path> <target>')
    .option('--overwrite', 'replace what is there')
    .action(load(module, 'mv'));
  about(files, 'rm', 'remove a file or a folder')
    .argument('<path>')
    .option('-r, --recursive', 'with all that it holds')
    .action(load(module, 'rm'));
  about(files, 'chmod', 'set the mode').arguments('<mode> <path>').action(load(module, 'chmod'));
  about(files, 'link', 'print a link that downloads a file', true)
    .argument('<path>')
    .option('--upload', 'a link that writes the file instead, and cannot read it')
    .option('--max-size <size>', 'the largest upload, if not 1gb', bytes)
    .option('--lifetime <duration>', "how long it works, if not the coordinator's --link-lifetime", duration)
    .action(load(module, 'link'));
  about(files, 'watch', "print a folder's changes", true)
    .argument('[path]')
    .option('-r, --recursive', 'its folders too')
    .option('--ignore <name>', 'leave out this name; may be repeated', (name, earlier: string[] = []) => [
      ...earlier,
      name,
    ])
    .action(load(module, 'watch'));
}

export function addScreen(program: Command): void {
  const module = (): Promise<typeof import('../commands/screen.js')> => import('../commands/screen.js');
  const browser = program.command('browser').description("open and drive a computer's browser");
  labelling(about(browser, 'open', 'start it unless it runs, and print its links', true))
    .argument('[url]')
    .action(load(module, 'open'));
  about(browser, 'screenshot', 'save the screen')
    .argument('<file>', 'a PNG, or - for standard output')
    .action(load(module, 'screenshot'));
  about(browser, 'click', 'click at a point')
    .argument('<x>', 'pixels from the left', wholeNumber)
    .argument('<y>', 'pixels from the top', wholeNumber)
    .addOption(new Option('--button <button>', 'if not the left one').choices(['left', 'middle', 'right']))
    .option('--double', 'click twice')
    .action(load(module, 'click'));
  about(browser, 'mouse', 'move the pointer, or press or release a button at a point')
    .addArgument(new Argument('<action>').choices(['move', 'down', 'up']))
    .argument('<x>', 'pixels from the left', wholeNumber)
    .argument('<y>', 'pixels from the top', wholeNumber)
    .addOption(new Option('--button <button>', 'if not the left one').choices(['left', 'middle', 'right']))
    .action(load(module, 'mouse'));
  about(browser, 'scroll', 'turn the wheel where the pointer is')
    .addArgument(new Argument('<direction>').choices(['up', 'down', 'left', 'right']))
    .argument('[notches]', 'how far', count, 3)
    .action(load(module, 'scroll'));
  about(browser, 'type', 'type text')
    .showHelpAfterError('Put -- before text that begins with a dash.')
    .argument('<text>')
    .action(load(module, 'type'));
  about(browser, 'press', 'press a key')
    .argument('<keys>', 'such as Enter or ctrl+l')
    .addOption(new Option('--hold <duration>', 'keep it down for this long').argParser(duration))
    .addOption(new Option('--down', 'leave it down').conflicts(['hold', 'up']))
    .addOption(new Option('--up', 'let go of it').conflicts('hold'))
    .action(load(module, 'press'));
  labelling(about(browser, 'download', 'download a URL with its logins, and print where the computer has the file'))
    .argument('<url>')
    .option('--timeout <duration>', 'how long to wait, if not 5m', duration)
    .action(load(module, 'download'));
  about(browser, 'downloads', 'list its latest downloads', true).action(load(module, 'downloads'));
  about(browser, 'upload', "give files of the computer to the page's file input")
    .argument('<paths...>')
    .option('--selector <css>', 'which input, if the page has several')
    .addOption(new Option('--at <x,y>', 'where a click opens the file picker').conflicts('selector'))
    .action(load(module, 'upload'));
  about(browser, 'relay', 'serve a CDP URL here, over which downloads and uploads reach this machine').action(
    load(module, 'relay'),
  );

  about(program, 'expose', 'print a link to a server in the computer', true)
    .argument('<port>', "the server's port", count)
    .action(load(module, 'expose'));
  about(program, 'revoke', 'end every link to the computer').action(load(module, 'revoke'));
}
