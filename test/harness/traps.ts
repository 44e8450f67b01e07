import { existsSync, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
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
