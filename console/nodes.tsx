import type { VNode } from 'preact';
import { Admission, type Node, Recovery } from '../shared/api.js';
import { isReporting, takesComputers } from '../shared/node-status.js';
import { formatMemory } from '../shared/units.js';
import { pageToken } from './address.js';
import { api } from './api.js';
import { ConfirmButton, Pager } from './controls.js';
import { useLive } from './live.js';
import { Badge, Empty, Gauge, Loaded, Table } from './parts.js';
import { Store } from './store.js';
import { counted } from './text.js';

function Figures({ node }: { node: Node }): VNode {
  const { memoryBytes, busyComputers, busyLimit, nearestBusyDeadline: deadline } = node;
  const promised = node.runningBytes + node.hibernatedBytes;
  const room = takesComputers(node)
    ? `Room for ${Math.max(0, busyLimit - busyComputers)} more busy`
    : `${busyComputers} busy; takes no new computers`;
  return (
    <>
      <td>
        <Gauge
          value={promised}
          max={memoryBytes}
          text={`${formatMemory(promised)} of ${formatMemory(memoryBytes)} promised, ${formatMemory(node.usedBytes)} used`}
        />
      </td>
      <td>
        <Gauge
          value={busyComputers}
          max={busyLimit}
          text={`${room}${deadline ? `; nearest deadline in ${deadline.seconds} s` : ''}`}
        />
      </td>
      <td class={node.lowOnDisk ? 'bad' : ''}>
        {formatMemory(node.diskFreeBytes)}
        {node.lowOnDisk && ', low'}
      </td>
    </>
  );
}

const RECOVERIES: Partial<Record<Recovery, string>> = {
  [Recovery.WAITING]: 'Its computers wait for it, until it has been silent for --restore-after.',
  [Recovery.HELD]: 'Restores are held, since most of the fleet went silent together.',
  [Recovery.OPEN]: 'Each of its computers is restored on another node at its next use.',
};

function Recovering({ node: { id: nodeId, hostname, recovery, unsavedComputers } }: { node: Node }): VNode | null {
  const sentence = RECOVERIES[recovery];
  if (!sentence) return null;
  return (
    <div class="toolbar">
      <p class={recovery === Recovery.HELD ? 'bad' : ''}>{sentence}</p>
      {recovery === Recovery.HELD && (
        <ConfirmButton verb="Recover" about={nodeId} harmless action={() => api.fleet.recoverNode({ nodeId })}>
          Let the computers of <strong>{hostname}</strong> be restored on other nodes, each at its next use? One with
          unsaved work still waits until that loss is accepted.
        </ConfirmButton>
      )}
      {recovery !== Recovery.WAITING && unsavedComputers > 0 && (
        <ConfirmButton
          verb="Accept the loss"
          about={`of ${nodeId}`}
          action={() => api.fleet.recoverNode({ nodeId, acceptLoss: true })}
        >
          Give up the unsaved work on {counted(unsavedComputers, 'computer')} of <strong>{hostname}</strong>? Each goes
          on from what was saved, or starts clean if nothing was, and its next turn is told.
        </ConfirmButton>
      )}
    </div>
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
        {node.unsavedComputers > 0 && <small>{node.unsavedComputers} with unsaved work</small>}
        {node.checkpoints > 0 && <small>{counted(node.checkpoints, 'named checkpoint')}</small>}
      </td>
      {isReporting(node) ? (
        <Figures node={node} />
      ) : (
        <td class="quiet" colSpan={3}>
          It is out of touch, so it takes no computers, and its memory and disk are not known.
          <Recovering node={node} />
        </td>
      )}
    </tr>
  );
}

function Gateways(): VNode | null {
  const { gateways = [] } = useLive(() => api.fleet.listGateways({}), []).value ?? {};
  if (gateways.length === 0) return null;
  return (
    <>
      <h2>Gateways</h2>
      <Table head={['Host', 'Address', 'Links in use', 'Connections', 'Token', 'Version']}>
        {gateways.map(({ hostname, address, links, connections, tokenId, version }) => (
          <tr key={`${hostname} ${address}`}>
            <td>{hostname}</td>
            <td>{address}</td>
            <td>{links}</td>
            <td>{connections}</td>
            <td>{tokenId}</td>
            <td>{version}</td>
          </tr>
        ))}
      </Table>
    </>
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
      {live.value && <Gateways />}
      {live.value && <Store nodes={live.value.nodes} />}
    </>
  );
}
