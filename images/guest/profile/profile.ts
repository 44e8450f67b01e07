import { readdirSync, statSync } from 'node:fs';
import type { Shells } from '../shells.js';
import { readProfile } from './reading.js';
import type { Setup } from './report.js';

const SYSTEM_FILES = ['/etc/profile', '/etc/bash.bashrc'];
const SYSTEM_FOLDER = '/etc/profile.d';
/** Debian's ~/.profile puts ~/bin on the PATH if it exists. */
const HOME_FILES = ['.bash_profile', '.bash_login', '.profile', '.bashrc', '.bash_aliases', 'bin'];

/**
 * What the shell's start-up files give to commands, such as the PATH to a tool that installed itself. A command never
 * runs them, so it pays nothing for them and cannot be harmed by them. They are read again when they change.
 */
export class Profile {
  private setup: Setup = { variables: {}, functionNames: new Set(), definitions: '' };
  private readonly files: string[];
  private stamp?: string;
  private reading?: AbortController;
  private slow = false;
  private awaited = Promise.resolve();

  constructor(
    private readonly shells: Shells,
    home: string,
  ) {
    this.files = [...SYSTEM_FILES, ...HOME_FILES.map((name) => `${home}/${name}`)];
  }

  /** Starts to read them if they have changed, and resolves once a command may go ahead. */
  update(): Promise<void> {
    const stamp = [...this.files, ...filesIn(SYSTEM_FOLDER)].map(stampOf).join();
    if (stamp !== this.stamp) {
      this.stamp = stamp;
      this.awaited = this.read();
    }
    return this.awaited;
  }

  get variables(): Record<string, string> {
    return this.setup.variables;
  }

  /** Tools such as nvm and conda are functions. Defining them takes time, so only a command that names one gets them. */
  definitionsFor(command: string): string {
    const { functionNames, definitions } = this.setup;
    if (functionNames.size === 0) return '';
    for (const [word] of command.matchAll(/[\w./:-]+/g)) if (functionNames.has(word)) return definitions;
    return '';
  }

  /** Whether a command that got the functions may change what the same files give, as `nvm install` does. */
  mayChangeTools(command: string): boolean {
    return /\s(i|install|uninstall|alias|default|global|init|config)(\s|$)/.test(command);
  }

  toolsChanged(): void {
    if (!this.slow) this.awaited = this.read();
    else if (!this.reading) void this.read();
  }

  private read(): Promise<void> {
    this.reading?.abort();
    const reading = (this.reading = new AbortController());
    return new Promise((goAhead) => {
      let slow = false;
      const onSlow = (): void => {
        this.slow = slow = true;
        goAhead();
      };
      void readProfile(this.shells, { onSlow, signal: reading.signal })
        .then(
          (setup) => {
            if (!reading.signal.aborted) Object.assign(this, { setup: setup ?? this.setup, slow });
          },
          // No shell could be started, as when the computer has no process left. The next command tries again.
          () => (this.stamp = undefined),
        )
        .finally(() => {
          if (this.reading === reading) this.reading = undefined;
          goAhead();
        });
    });
  }
}

function filesIn(folder: string): string[] {
  try {
    return readdirSync(folder).map((name) => `${folder}/${name}`);
  } catch {
    return [];
  }
}

function stampOf(path: string): string {
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    return stats ? `${stats.ino}/${stats.size}/${stats.ctimeMs}` : '';
  } catch {
    return '';
  }
}
