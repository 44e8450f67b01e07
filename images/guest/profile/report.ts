import { LIMITS } from '../../../shared/limits.js';

/** What the start-up files leave in a shell. */
export interface Setup {
  variables: Record<string, string>;
  functionNames: Set<string>;
  /** The functions, as bash. */
  definitions: string;
}

/** These describe the shell that read the files, or would change how bash runs every command. */
const NOT_PASSED_ON = /^(_|SHLVL|(OLD)?PWD|HOME|PS\d|PROMPT_COMMAND|ENV|BASH_ENV|(SHELL|BASH)OPTS|TMOUT)$/;
/** Tools wrap these to follow a terminal's folder, which is no use of the tool. */
const WRAPPED_BUILTINS = new Set(['', 'cd', 'pushd', 'popd']);

/** Parses the output of bin/read-profile. Unset while that is incomplete. */
export function parseReport(output: string, basePath: string): Setup | undefined {
  const fields = output.split('\0');
  const end = fields.indexOf('');
  const [names, definitions, after] = fields.slice(end + 1);
  if (end < 0 || names === undefined || definitions === undefined || after === undefined) return undefined;

  const variables = new Map<string, string>();
  let bytes = 0;
  for (const pair of fields.slice(0, end)) {
    const name = pair.slice(0, Math.max(0, pair.indexOf('=')));
    const size = Buffer.byteLength(pair);
    // With more than this, bash would not start.
    if (!name || NOT_PASSED_ON.test(name) || size > LIMITS.envValueBytes || bytes + size > LIMITS.envBytes) continue;
    bytes += size;
    variables.set(name, pair.slice(name.length + 1));
  }
  // A file that replaces the PATH by mistake must not take away `ls`, or the editor with which to mend it.
  const folders = new Set(`${variables.get('PATH') ?? ''}:${basePath}`.split(':').filter(Boolean));
  return {
    variables: { ...Object.fromEntries(variables), PATH: [...folders].join(':') },
    functionNames: new Set(names.split('\n').filter((name) => !WRAPPED_BUILTINS.has(name))),
    definitions,
  };
}
