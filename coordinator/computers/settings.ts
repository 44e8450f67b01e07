// A sandbox may have variables and a network of its own. Every other computer has just its agent's.
import type { Agent } from '../../shared/api.js';
import type { ComputerRow } from '../store/rows.js';

export function variablesOf({ env, secretEnv }: Agent, row: Pick<ComputerRow, 'env'>): Record<string, string> {
  return { ...env, ...secretEnv, ...row.env };
}
