import type { VNode } from 'preact';
import { AgentKind } from '../../shared/api.js';
import { link, pageToken } from '../address.js';
import { api } from '../api.js';
import { Pager } from '../controls.js';
import { useLive } from '../live.js';
import { Loaded, Table } from '../parts.js';

export function Agents(): VNode {
  const live = useLive(() => api.agents.listAgents({ pageToken: pageToken() }), [pageToken()]);
  return (
    <>
      <h1>Agents</h1>
      <Loaded live={live}>
        {({ agents, nextPageToken }) => (
          <>
            <Table head={['Agent', 'Size', 'Grows to', 'Computers', 'Network']}>
              {agents.map(({ id, kind, size, maxSize, sharedEnvironment, network }) => (
                <tr key={id}>
                  <td class="name">
                    <a href={link('agents', id)}>{id}</a>
                  </td>
                  <td>{kind === AgentKind.APP ? 'The largest, as an App' : size || 'The default'}</td>
                  <td>{maxSize}</td>
                  <td>{sharedEnvironment ? 'One, shared' : 'One each'}</td>
                  <td class="name">{network.join(', ') || 'internet'}</td>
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
