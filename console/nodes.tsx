import type { VNode } from 'preact';
import { Admission, type Node } from '../shared/api.js';
import { isReporting, takesComputers } from '../shared/node-status.js';
import { formatMemory } from '../shared/units.js';
import { pageToken } from './address.js';
import { api } from './api.js';
import { Pager } from './controls.js';
import { useLive } from './live.js';
import { Badge, Empty, Loaded, Table } from './parts.js';
import { counted } from './text.js';

function Gauge({ value, max, text }: { value: number; max: number; text: string }): VNode {
  return (
    <td>
      <meter value={value} max={max} high={0.85 * max} aria-label={text} />
      <small>{text}</small>
    </td>
  );
}

function Figures({ node }: { node: Node }): VNode {
  const { memoryBytes, busyComputers, busyLimit, nearestBusyDeadline: deadline } = node;
  const promised = node.runningBytes + node.hibernatedBytes;
  const room = takesComputers(node)
    ? `Room for ${Math.max(0, busyLimit - busyComputers)} more busy`
    : `${busyComputers} busy; takes no new computers`;
  return (
    <>
      <Gauge
        value={promised}
        max={memoryBytes}
        text={`${formatMemory(promised)} of ${formatMemory(memoryBytes)} promised, ${formatMemory(node.usedBytes)} used`}
      />
      <Gauge
        value={busyComputers}
        max={busyLimit}
        text={`${room}${deadline ? `; nearest deadline in ${deadline.seconds} s` : ''}`}
      />
      <td class={node.lowOnDisk ? 'bad' : ''}>
        {formatMemory(node.diskFreeBytes)}
        {node.lowOnDisk && ', low'}
      </td>
    </>
  );
}

function Row({ node }: { node: Node }): VNode {
  return (
    <tr>
      <td>
        <strong>{node.hostname}</strong>
        <small>{node.id}</small>
        {node.problem && <small class="bad">{node.problem}</small>}
        {node.orphans > 0 && (
          <small class="bad">
            Containers that no node agent knows: {node.orphans}. Run <code>casulo orphans ls</code> on this host.
          </small>
        )}
      </td>
      <td>
        <Badge value={node.state} /> {node.admission !== Admission.OPEN && <Badge value={node.admission} />}
      </td>
      <td>
        {node.computers}
        {isReporting(node) && (
          <small>
            {node.runningComputers} running, {node.warmComputers} warm
          </small>
        )}
        {node.checkpoints > 0 && <small>{counted(node.checkpoints, 'named checkpoint')}</small>}
      </td>
      {isReporting(node) ? (
        <Figures node={node} />
      ) : (
        <td class="quiet" colSpan={3}>
          It is out of touch, so it takes no computers, and its memory and disk are not known.
        </td>
      )}
    </tr>
  );
}

export function Nodes(): VNode {
  const live = useLive(() => api.fleet.listNodes({ pageToken: pageToken() }), [pageToken()]);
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
              <Pager next={nextPageToken} />
            </>
          )
        }
      </Loaded>
    </>
  );
}
