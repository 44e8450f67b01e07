import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { AgentKind } from '../../shared/api.js';
import { api } from '../api.js';
import { useLive } from '../live.js';
import { link, Loaded, Pager, Table } from '../parts.js';

export function Agents(): VNode {
  const [tokens, setTokens] = useState<string[]>([]);
  const live = useLive(() => api.agents.listAgents({ pageToken: tokens.at(-1) }), [tokens]);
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
            <Pager tokens={tokens} next={nextPageToken} go={setTokens} />
          </>
        )}
      </Loaded>
      <p class="quiet">
        Make one with <code>casulo agent put</code> or <code>casulo agent apply</code>.
      </p>
    </>
  );
}
