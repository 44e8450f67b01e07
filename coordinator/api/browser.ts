import { Cause } from '../../shared/api.js';
import { browserVariables } from '../../shared/browser.js';
import { CasuloError } from '../../shared/errors.js';
import type { OpenBrowserResponse } from '../../shared/node-protocol.js';
import type { Core } from '../core.js';
import { explain, explainRefusals } from '../explanations/explain.js';

/** Wakes the computer, and starts its screen and browser unless they run. */
export function openBrowser(
  { access, agents, workers }: Core,
  computerId: string,
  url: string,
): Promise<OpenBrowserResponse> {
  return access.call(computerId, async ({ node }, computer) => {
    const { env, secretEnv } = agents.of(computer.row);
    const answer = await node.openBrowser({ computerId, url, env: browserVariables({ ...env, ...secretEnv }) });
    if (answer.report) await workers.receive(computer, answer.report);
    if (answer.refusals)
      throw new CasuloError(
        'PAGE_NOT_LOADED',
        `${answer.notLoaded} ${explainRefusals(computer.row.locale, answer.refusals)}`,
      );
    const { code, explanation } = answer.failure ?? {};
    if (!explanation) return answer;
    if (explanation.cause === Cause.OUT_OF_MEMORY || explanation.cause === Cause.HOST_OUT_OF_MEMORY) {
      throw new CasuloError('OUT_OF_MEMORY', explain(computer.row.locale, 'browser', explanation).message);
    }
    const advice = 'The output of its process may say why: see ListProcesses, or "casulo ps".';
    throw new CasuloError(
      'BROWSER_FAILED',
      `The screen or the browser ended with code ${code} as it started. ${advice}`,
    );
  });
}
