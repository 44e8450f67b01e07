import type { VNode } from 'preact';
import { AgentKind, type BuildState, type ListAgentsResponse } from '../../shared/api.js';
import { inBatches } from '../../shared/batches.js';
import { link, pageToken } from '../address.js';
import { api } from '../api.js';
import type { Refused } from '../connection.js';
import { Pager } from '../controls.js';
import { useLive } from '../live.js';
import { Badge, Loaded, Table } from '../parts.js';

async function load(): Promise<ListAgentsResponse & { builds: Map<string, BuildState> }> {
  const page = await api.agents.listAgents({ pageToken: pageToken() });
  const builds = new Map<string, BuildState>();
  await inBatches(
    page.agents.filter(({ setup, checkpoint }) => setup || checkpoint),
    ({ id: agentId }) =>
      api.environments.getEnvironment({ agentId }).then(
        ({ environment }) => void (environment && builds.set(agentId, environment.state)),
        // It may have changed since it was listed.
        (error: Refused) =>
          error.reason === 'NO_ENVIRONMENT' || error.reason === 'AGENT_NOT_FOUND' ? undefined : Promise.reject(error),
      ),
  );
  return { ...page, builds };
}

function BuildBadge({ state }: { state: BuildState | undefined }): VNode | null {
  return state ? <Badge value={state.replace('BUILD_STATE_', '')} /> : null;
}

export function Agents(): VNode {
  const live = useLive(load, [pageToken()]);
  return (
    <>
      <h1>Agents</h1>
      <Loaded live={live}>
        {({ agents, nextPageToken, builds }) => (
          <>
            <Table head={['Agent', 'Size', 'Grows to', 'Computers', 'Network', 'Latest build']}>
              {agents.map(({ id, kind, size, maxSize, sharedEnvironment, network }) => (
                <tr key={id}>
                  <td class="name">
                    <a href={link('agents', id)}>{id}</a>
                  </td>
                  <td>{kind === AgentKind.APP ? 'The largest, as an App' : size || 'The default'}</td>
                  <td>{maxSize}</td>
                  <td>{sharedEnvironment ? 'One, shared' : 'One each'}</td>
                  <td class="name">{network.join(', ') || 'internet'}</td>
                  <td>
                    <BuildBadge state={builds.get(id)} />
                  </td>
                </tr>
              ))}
            </Table>
            <Pager next={nextPageToken} />
          </>
        )}
      </Loaded>
      <p class="quiet">
        Make one with <code>casulo agent put</code> or <code>casulo agent apply</code>.
      </p>
    </>
  );
}
