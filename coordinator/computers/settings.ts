// A sandbox may have variables and network rules of its own. Every other computer has just its agent's. Pure.
import type { Agent, SandboxNetwork } from '../../shared/api.js';
import { ASK, EXCEPT, INTERNET, NONE } from '../../shared/network.js';
import { contains, rangeOf, rangesOf } from '../../shared/ranges.js';
import { termsOf } from '../agents/edit.js';
import type { ComputerRow } from '../store/rows.js';

export function variablesOf({ env, secretEnv }: Agent, row: Pick<ComputerRow, 'env'>): Record<string, string> {
  return { ...env, ...secretEnv, ...row.env };
}

/** The agent, with the network that this computer is to have. */
export function withOwnNetwork(agent: Agent, { sandbox }: Pick<ComputerRow, 'sandbox'>): Agent {
  return sandbox?.network ? { ...agent, network: networkWith(termsOf(agent).network, sandbox.network) } : agent;
}

/** What `allow` lists wins against `deny`, which wins against the agent's entries. */
export function networkWith(agents: string[], { allow, deny }: SandboxNetwork): string[] {
  const tidy = (entries: string[]): string[] =>
    entries.map((entry) => entry.trim().toLowerCase()).filter((entry) => entry !== NONE);
  const isAll = (entry: string): boolean => rangeOf(entry)?.bits === 0 && rangeOf(entry)?.family === 4;
  const within = (ranges: string[], entry: string): boolean => {
    const range = rangeOf(entry);
    return !!range && rangesOf(ranges).some((outer) => contains(outer, range));
  };
  const [allowed, denied] = [tidy(allow), tidy(deny)];
  const closed = denied.some(isAll);
  const entries = new Set([
    ...tidy(agents).filter((entry) =>
      entry.startsWith(EXCEPT)
        ? !within(allowed, entry.slice(EXCEPT.length).trim())
        : !closed && !within(denied, entry),
    ),
    ...allowed.map((entry) => (isAll(entry) ? INTERNET : entry)),
    ...denied.filter((entry) => !closed && !within(allowed, entry)).map((entry) => EXCEPT + entry),
  ]);
  if (entries.has(INTERNET)) entries.delete(ASK);
  return entries.size > 0 ? [...entries] : [NONE];
}
