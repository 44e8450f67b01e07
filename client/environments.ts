import { BuildState, type Environment } from '../shared/api.js';
import { CasuloError } from '../shared/errors.js';
import { type Link, present } from './api.js';
import { check, checkOptions, is } from './checks.js';
import { Patience } from './retry.js';

export interface AwaitEnvironmentOptions {
  /** Called with what the setup script has printed so far, then with more as it comes. A promise is waited for. */
  onLog?: (text: string) => unknown;
  /** Ends the wait. The build goes on. */
  signal?: AbortSignal;
}

export async function awaitEnvironment(
  link: Link,
  agentId: string,
  options: AwaitEnvironmentOptions,
): Promise<Environment> {
  check('agentId', agentId, is.text);
  checkOptions('awaitEnvironment', options, { onLog: is.callback, signal: is.signal });
  let last: Environment | undefined;
  for await (const { environment, log } of watchBuild(link, agentId, options.signal)) {
    last = environment;
    if (log) await options.onLog?.(log);
  }
  if (last?.state === BuildState.FAILED) throw new CasuloError('SETUP_FAILED', last.error);
  return present(last);
}

/** Follows the agent's latest build until one is over. If the stream breaks, it is taken up again. */
async function* watchBuild(
  link: Link,
  agentId: string,
  signal?: AbortSignal,
): AsyncGenerator<{ environment: Environment; log: string }> {
  const patience = new Patience(link.retryForMs, signal);
  let seen = { buildId: '', length: 0 };
  for (;;) {
    let over = false;
    try {
      for await (const message of link.api.environments.watchEnvironment({ agentId }, { signal })) {
        patience.reset();
        const environment = present(message.environment);
        over = environment.state !== BuildState.BUILDING;
        const { buildId } = environment;
        const seenLength = seen.buildId === buildId ? seen.length : 0;
        seen = { buildId, length: Math.max(seenLength, message.logLength) };
        yield { environment, log: message.log.slice(Math.max(0, seenLength - message.logLength + message.log.length)) };
      }
      if (over) return;
      throw new CasuloError('UNAVAILABLE', 'The stream ended before the build did.');
    } catch (error) {
      await patience.after(error);
    }
  }
}
