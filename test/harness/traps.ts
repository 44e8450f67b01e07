import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { until } from './wait.js';

const TOOLS = 'du e2fsck find flock losetup mke2fs nsenter perl setpriv sh sync tar xfs_growfs xfs_io fallocate';
const SHIM = `#!/bin/bash
folder=\${0%/*} tool=\${0##*/}
if read -r pid pattern <"$folder/armed" && [[ "$tool $*" =~ $pattern ]] && rm "$folder/armed"; then
  kill -9 "\${pid/parent/$PPID}"
fi 2>/dev/null
while [[ -e $folder/$tool.stalled ]]; do sleep 0.05; done
exec "$(PATH=\${PATH#*:}; type -P "$tool")" "$@"
`;

/**
 * Stands between a node agent and the host's tools, to kill it at an exact step. The tool itself then runs on, as it
 * would after any `kill -9`, and may still be at work when the next node agent starts.
 */
export class Traps {
  constructor(folder) {
    this.folder = join(folder, 'traps');
    mkdirSync(this.folder, { recursive: true });
    for (const tool of TOOLS.split(' ')) writeFileSync(join(this.folder, tool), SHIM, { mode: 0o755 });
    this.env = { PATH: `${this.folder}:${process.env.PATH}:/usr/sbin:/sbin` };
  }

  /** Kills the process, or the tool's own parent, when a tool is next run with words that match. */
  arm(pattern, pid = 'parent') {
    writeFileSync(join(this.folder, 'draft'), `${pid} ${pattern}\n`);
    renameSync(join(this.folder, 'draft'), join(this.folder, 'armed'));
  }

  /** The tool waits until the function that this returns is called. */
  stall(tool) {
    const path = join(this.folder, `${tool}.stalled`);
    writeFileSync(path, '');
    return () => rmSync(path);
  }

  sprung(pattern, timeoutMs = 120_000) {
    return until(`the step ${pattern}`, () => !existsSync(join(this.folder, 'armed')), timeoutMs);
  }
}

const NODE_HOOKS = `import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
delete process.env.NODE_OPTIONS;
const [armed, reached] = ['armed', 'reached'].map((name) => new URL(name, import.meta.url));
async function step(words) {
  try {
    if (!new RegExp(fs.readFileSync(armed, 'utf8')).test(words)) return;
    fs.unlinkSync(armed);
  } catch {
    return;
  }
  fs.writeFileSync(reached, String(process.pid));
  while (fs.existsSync(reached)) await sleep(10);
}
for (const name of ['copyFile', 'link', 'rename', 'rm']) {
  const real = fs.promises[name];
  fs.promises[name] = async (...given) => {
    const path = given[name === 'rm' ? 0 : 1];
    await step('before ' + name + ' ' + path);
    await real(...given);
    await step('after ' + name + ' ' + path);
  };
}
syncBuiltinESMExports();
`;
const PERL_HOOKS = `package Hooks;
my $folder = __FILE__ =~ s{/[^/]*$}{}r;
sub step {
  local $!;
  open my $armed, '<', "$folder/armed" or return;
  my $pattern = <$armed>;
  "@_" =~ $pattern and unlink "$folder/armed" and open my $reached, '>', "$folder/reached" or return;
  syswrite $reached, $$;
  select undef, undef, undef, 0.01 while -e "$folder/reached";
}
*CORE::GLOBAL::rename = sub ($$) {
  step 'before rename', $_[1];
  my $renamed = CORE::rename $_[0], $_[1];
  step 'after rename', $_[1];
  return $renamed;
};
*CORE::GLOBAL::unlink = sub (@) { step 'before unlink', @_; CORE::unlink @_ };
step 'start', $0, @ARGV;
1;
`;
const PERL_SHIM = `#!/bin/bash
exec "$(PATH=\${PATH#*:}; type -P perl)" -I"\${0%/*}" -MHooks "$@"
`;

/**
 * For the steps at which no tool is run. A node agent, or a Perl script that it runs, waits at one while the test kills
 * whatever it likes. A step has words such as `before rename PATH`, `after link PATH` or `start SCRIPT ARGUMENTS`.
 */
export class Breakpoints {
  constructor(folder) {
    this.folder = join(folder, 'breakpoints');
    mkdirSync(this.folder, { recursive: true });
    for (const [name, text] of Object.entries({ 'hooks.mjs': NODE_HOOKS, 'Hooks.pm': PERL_HOOKS, perl: PERL_SHIM }))
      writeFileSync(join(this.folder, name), text, { mode: 0o755 });
    this.env = { PATH: `${this.folder}:${process.env.PATH}`, NODE_OPTIONS: `--import ${this.folder}/hooks.mjs` };
  }

  /** Resolves with the id of the process that waits, once a step's words match. */
  reach(pattern) {
    const reached = join(this.folder, 'reached');
    writeFileSync(join(this.folder, 'draft'), pattern);
    renameSync(join(this.folder, 'draft'), join(this.folder, 'armed'));
    return until(`the step ${pattern}`, () => existsSync(reached) && Number(readFileSync(reached, 'utf8')));
  }

  release() {
    for (const name of ['armed', 'reached']) rmSync(join(this.folder, name), { force: true });
  }
}
