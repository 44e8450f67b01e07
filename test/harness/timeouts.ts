import { Cause } from 'casulo';
import { expect } from 'vitest';

const LONGEST_MS = 30_000;

/** Runs a command into its timeout. If that came before it had printed the text, it is run again with a longer one. */
export async function timeOutAfter(text, workspace, line, timeoutMs) {
  for (; timeoutMs < LONGEST_MS; timeoutMs *= 2) {
    const result = await workspace.exec(line, { timeoutMs });
    if (result.stdout.includes(text)) return result;
    expect(result.explanation.cause).toBe(Cause.TIMED_OUT);
  }
  throw new Error(`the command never printed ${text}`);
}

/** Waits until the node agent has looked at this computer's timers, which a command that times out shows. */
export async function timersChecked(workspace) {
  const { explanation } = await workspace.exec('tail -f /dev/null', { timeoutMs: 500 });
  expect(explanation.cause).toBe(Cause.TIMED_OUT);
}
