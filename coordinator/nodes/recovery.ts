// Whether a lost node's computers may be restored on other nodes. Pure.
import { Recovery } from '../../shared/api.js';
import type { NodeRow } from '../store/rows.js';
import type { Timers } from '../timers.js';

const LEAST_FLEET = 3;

export interface Peer {
  row: Pick<NodeRow, 'lost' | 'lostAt' | 'joinedAt' | 'recover' | 'fenced' | 'revokedAt'>;
  silentMs: number;
  answering: boolean;
}

/** `fleet` includes the node. */
export function recoveryOf(node: Peer, fleet: () => Peer[], timers: Pick<Timers, 'restoreAfterMs'>): Recovery {
  if (!node.row.lost) return Recovery.UNSPECIFIED;
  if (node.silentMs < timers.restoreAfterMs && !node.row.fenced) return Recovery.WAITING;
  if (node.row.recover || node.row.revokedAt !== undefined) return Recovery.OPEN;
  const { lostAt = 0 } = node.row;
  // The fleet as it was when the node went silent, without the hosts that had long been lost by then.
  const peers = fleet().filter(
    ({ row }) =>
      row === node.row ||
      ((row.joinedAt ?? 0) <= lostAt && (!row.lost || (row.lostAt ?? 0) >= lostAt - timers.restoreAfterMs)),
  );
  const silent = peers.filter(({ row, answering }) =>
    row.lost ? (row.lostAt ?? 0) <= lostAt + timers.restoreAfterMs : !answering,
  );
  // That is more likely a fault of the network than of the hosts, and the rest could not take their computers.
  return peers.length >= LEAST_FLEET && 2 * silent.length > peers.length ? Recovery.HELD : Recovery.OPEN;
}
