import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { Admission, type Node } from '../shared/api.js';
import { formatMemory } from '../shared/units.js';
import { api } from './api.js';
import { useLive } from './live.js';
import { Badge, Empty, Loaded, Pager, Table } from './parts.js';

function Gauge({ value, max, text }: { value: number; max: number; text: string }): VNode {
  return (
    <td>
      <meter value={value} max={max} high={0.85 * max} aria-label={text} />
      <small>{text}</small>
    </td>
  );
}

function Row({ node }: { node: Node }): VNode {
  const { memoryBytes, busyComputers, busyLimit, nearestBusyDeadline: deadline } = node;
  const promised = node.runningBytes + node.hibernatedBytes;
  return (
    <tr>
      <td>
        <strong>{node.hostname}</strong>
        <small>{node.id}</small>
        {node.problem && <small class="bad">{node.problem}</small>}
      </td>
      <td>
        <Badge value={node.state} /> {node.admission !== Admission.OPEN && <Badge value={node.admission} />}
      </td>
      <td>
        {node.computers}
        <small>
          {node.runningComputers} running, {node.warmComputers} warm
        </small>
      </td>
      <Gauge
        value={promised}
        max={memoryBytes}
        text={`${formatMemory(promised)} of ${formatMemory(memoryBytes)} promised, ${formatMemory(node.usedBytes)} used`}
      />
      <Gauge
        value={busyComputers}
        max={busyLimit}
        text={`Room for ${busyLimit - busyComputers} more busy${deadline ? `; nearest deadline in ${deadline.seconds} s` : ''}`}
      />
      <td class={node.lowOnDisk ? 'bad' : ''}>{formatMemory(node.diskFreeBytes)}</td>
    </tr>
  );
}

export function Nodes(): VNode {
  const [tokens, setTokens] = useState<string[]>([]);
  const live = useLive(() => api.fleet.listNodes({ pageToken: tokens.at(-1) }), [tokens]);
  return (
    <>
      <h1>Nodes</h1>
      <Loaded live={live}>
        {({ nodes, nextPageToken }) =>
          nodes.length === 0 ? (
            <Empty>
              No host has joined. Add one with <code>casulo node join-command</code>.
            </Empty>
          ) : (
            <>
              <Table head={['Host', 'State', 'Computers', 'Memory', 'Renewal headroom', 'Disk free']}>
                {nodes.map((node) => (
                  <Row key={node.id} node={node} />
                ))}
              </Table>
              <Pager tokens={tokens} next={nextPageToken} go={setTokens} />
            </>
          )
        }
      </Loaded>
    </>
  );
}
