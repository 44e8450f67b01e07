// The latest build of an agent's environment.
import type { VNode } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import { BuildState, type Environment } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import { api } from '../api.js';
import { ConfirmButton } from '../controls.js';
import { useLive } from '../live.js';
import { Badge, Loaded, Problem, When } from '../parts.js';
import { visible } from '../text.js';

// eslint-disable-next-line no-control-regex -- A terminal's colours and cursor moves begin with ESC.
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;
const NEAR_END_PIXELS = 8;

/** A progress bar draws its line again after each carriage return, so only the last drawing is kept. */
const plainLog = (log: string): string =>
  log
    .replace(TERMINAL_CODES, '')
    .split('\n')
    .map((line) => visible(line.split('\r').findLast(Boolean) ?? ''))
    .join('\n');

function Log({ agentId }: { agentId: string }): VNode {
  const [log, setLog] = useState('');
  const { error } = useLive(
    async (_, signal) => {
      // Each call sends the log from its beginning.
      let text = '';
      for await (const { log: more } of api.environments.watchEnvironment({ agentId }, { signal }))
        setLog((text = (text + more).slice(-LIMITS.setup.logCharacters)));
    },
    [],
    0,
  );
  const [box, following] = [useRef<HTMLPreElement>(null), useRef(true)];
  const shown = useMemo(() => plainLog(log), [log]);
  useLayoutEffect(() => void (following.current && box.current?.scrollTo(0, box.current.scrollHeight)), [shown]);
  return (
    <>
      <Problem error={error} />
      {shown && (
        <pre
          class="card log"
          ref={box}
          role="log"
          tabIndex={0}
          aria-label="Log"
          onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) =>
            (following.current = scrollHeight - scrollTop - clientHeight < NEAR_END_PIXELS)
          }
        >
          {shown}
        </pre>
      )}
    </>
  );
}

function whatServes({ state, servingBuildId }: Environment): string {
  if (state === BuildState.READY) return 'New conversations start from it.';
  if (servingBuildId) return 'New conversations start from the previous build.';
  return state === BuildState.BUILDING
    ? 'New conversations wait for it.'
    : 'New conversations are refused until a build succeeds.';
}

export function Build({ agentId }: { agentId: string }): VNode {
  const [rebuilds, setRebuilds] = useState(0);
  const live = useLive(
    async () => (await api.environments.getEnvironment({ agentId })).environment as Environment,
    [rebuilds],
  );
  const rebuild = ({ requestId }: { requestId: string }): Promise<void> =>
    api.environments.rebuildEnvironment({ agentId, requestId }).then(() => setRebuilds((count) => count + 1));
  return (
    <Loaded live={live}>
      {(build) => (
        <>
          <div class="toolbar">
            <p role="status">
              <strong>Latest build</strong> <Badge value={build.state.replace('BUILD_STATE_', '')} />{' '}
              <When time={build.endTime ?? build.beginTime} /> {whatServes(build)}
            </p>
            <ConfirmButton verb="Rebuild" harmless disabled={build.state === BuildState.BUILDING} action={rebuild}>
              Build the environment again from its saved settings? If that succeeds, new conversations start from the
              result. Existing computers keep their files.
            </ConfirmButton>
          </div>
          {build.problem && <p class="notice">{build.problem}</p>}
          {build.error && (
            <p class="notice bad failure" role="alert" tabIndex={0}>
              {plainLog(build.error)}
            </p>
          )}
          <Log key={build.buildId} agentId={agentId} />
        </>
      )}
    </Loaded>
  );
}
