import { CasuloError, messageOf } from '../../shared/errors.js';
import type { ExitStatus, RunRequest } from '../../shared/guest-protocol.js';
import { LIMITS } from '../../shared/limits.js';
import { MIB } from '../../shared/units.js';
import { absolute, ROOT_VARIABLES, usualFolder, withHome } from './account.js';
import { Command, type CommandListener } from './command.js';
import { requireFolder } from './files/errors.js';
import type { News } from './news.js';
import type { Profile } from './profile/profile.js';
import type { Shell, Shells } from './shells.js';

// Kept output is part of the computer's own memory. A foreground command keeps more than all the
// buffers between here and the caller hold, so that a broken stream resumes without a gap.
const KEPT_FOREGROUND_BYTES = 16 * MIB;
const KEPT_BACKGROUND_BYTES = 2 * MIB;
const KEPT_TOTAL_BYTES = 32 * MIB;
const BUDGET_CHECK_READS = 16;
const SIGNAL_WHILE_HELD_MS = 200;

/** The computer's waiting shells and its commands, by slot. */
export class Commands implements CommandListener {
  private readonly waiting = new Map<string, Shell>();
  /** Oldest first; a command moves to the end when it exits. */
  private readonly commands = new Map<string, Command>();
  private readonly changingTools = new WeakSet<Command>();
  private reads = 0;

  constructor(
    private readonly shells: Shells,
    private readonly news: News,
    private readonly profile: Profile,
  ) {}

  async prepareShell(slot: string): Promise<number> {
    const shell = await this.shells.start().catch((error: unknown) => {
      throw new CasuloError('LIMIT_EXCEEDED', `The computer cannot start a shell: ${messageOf(error)}.`);
    });
    this.waiting.set(slot, shell);
    void this.profile.update();
    shell.onExit = () => this.dropShell(slot);
    return shell.pid;
  }

  dropShells(): void {
    for (const slot of this.waiting.keys()) this.dropShell(slot);
  }

  async run(request: RunRequest): Promise<Command> {
    const { slot } = request;
    await this.profile.update();
    const shell = this.waiting.get(slot);
    const definitions = this.profile.definitionsFor(request.command);
    try {
      const asked = request.root ? withHome(request.cwd, ROOT_VARIABLES.HOME) : request.cwd;
      const cwd = asked ? absolute(asked) : usualFolder();
      requireFolder(cwd);
      if (!shell) throw new Error('no such shell');
      const own: Record<string, string> = request.root ? ROOT_VARIABLES : {};
      const env = { ...this.profile.variables, ...own, ...request.env };
      for (const [name, option] of Object.entries(request.options)) {
        if (env[name] !== '') env[name] = env[name] ? `${option} ${env[name]}` : option;
      }
      shell.run({ ...request, cwd, definitions, env });
    } catch (error) {
      this.dropShell(slot);
      throw error instanceof CasuloError ? error : new CasuloError('PROCESS_NOT_FOUND', 'The waiting shell is gone.');
    }
    this.waiting.delete(slot);
    const command = new Command(shell, request, this);
    this.commands.set(slot, command);
    if (definitions && this.profile.mayChangeTools(request.command)) this.changingTools.add(command);
    if (command.drivenTurnId) {
      // A driver cannot signal by its output while a slow reader holds that back.
      const timer = setInterval(() => {
        if (command.exit) clearInterval(timer);
        else if (command.held) this.news.signal(command.drivenTurnId);
      }, SIGNAL_WHILE_HELD_MS);
    }
    return command;
  }

  get(slot: string): Command {
    const command = this.commands.get(slot);
    if (!command) throw new CasuloError('PROCESS_NOT_FOUND', 'The computer no longer knows this command.');
    return command;
  }

  snapshot(): { runningSlots: string[]; exits: ExitStatus[] } {
    const all = [...this.commands];
    return {
      runningSlots: all.filter(([, command]) => !command.exit).map(([slot]) => slot),
      exits: all.flatMap(([, command]) => command.exit ?? []),
    };
  }

  onOutput(command: Command): void {
    if (command.drivenTurnId) this.news.signal(command.drivenTurnId);
    command.log.trim(command.background ? KEPT_BACKGROUND_BYTES : KEPT_FOREGROUND_BYTES, command.unreadFrom);
    if (++this.reads % BUDGET_CHECK_READS === 0) this.keepWithinBudget();
  }

  onExit(command: Command, exit: ExitStatus): void {
    this.commands.delete(exit.slot);
    this.commands.set(exit.slot, command);
    this.news.exit(exit, !command.followed);
    if (this.changingTools.has(command)) this.profile.toolsChanged();
    for (const [slot, old] of this.commands) {
      if (this.commands.size <= LIMITS.runningCommands + LIMITS.rememberedCommands) break;
      if (old.exit) this.commands.delete(slot);
    }
  }

  private dropShell(slot: string): void {
    this.waiting.get(slot)?.drop();
    this.waiting.delete(slot);
  }

  /** Finished commands give up their output first, oldest first. Then the running ones share what is left. */
  private keepWithinBudget(): void {
    const all = [...this.commands.values()];
    let excess = all.reduce((sum, command) => sum + command.log.costBytes, -KEPT_TOTAL_BYTES);
    for (const { exit, log, unreadFrom } of all) {
      if (excess <= 0) return;
      if (!exit) continue;
      const before = log.costBytes;
      if (before <= excess && unreadFrom === log.end) log.clear();
      else log.trim(before - excess, unreadFrom);
      excess -= before - log.costBytes;
    }
    if (excess <= 0) return;
    const running = all.filter((command) => !command.exit && command.log.end > 0);
    for (const command of running) command.log.trim(KEPT_TOTAL_BYTES / running.length, command.unreadFrom);
  }
}
