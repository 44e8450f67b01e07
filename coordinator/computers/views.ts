// Rows as the API and the events show them.
import { type Computer as ComputerView, ComputerState, type Restore, type Turn } from '../../shared/api.js';
import { toDuration } from '../../shared/clock.js';
import type { ComputerRow, RestoreRow, TurnRow } from '../store/rows.js';

export const toDate = (ms: number | undefined): Date | undefined => (ms === undefined ? undefined : new Date(ms));

export function computerView(row: ComputerRow, nodeLost: boolean, hibernatesAt?: number): ComputerView {
  const { id, agentId, conversationId, nodeId, size, explanation, runningSeconds, cpuSeconds } = row;
  const state = nodeLost && row.state !== ComputerState.DISCARDED ? ComputerState.UNREACHABLE : row.state;
  return {
    ...{ id, agentId, conversationId, nodeId, size, state, explanation, runningSeconds, cpuSeconds },
    hibernateTime: state === ComputerState.RUNNING ? toDate(hibernatesAt) : undefined,
    createTime: toDate(row.createdAt),
    eraseTime: toDate(row.erasedAt),
    lastMemoryKill: row.lastMemoryKill?.explanation,
    lastMemoryKillTime: toDate(row.lastMemoryKill?.at),
  };
}

export function turnView(row: TurnRow, signalTimeoutMs: number): Turn {
  const { id, agentId, conversationId, computerId, state, waitReason, explanation, version, lastMemoryKill } = row;
  return {
    ...{ id, agentId, conversationId, computerId, state, waitReason, explanation, version, lastMemoryKill },
    peakMemoryBytes: row.peakBytes ?? 0,
    signalTimeout: toDuration(signalTimeoutMs),
    beginTime: toDate(row.beganAt),
    endTime: toDate(row.endedAt),
  };
}

export function restoreView({ id, checkpoint, at }: RestoreRow): Restore {
  return { id, checkpoint, time: toDate(at) };
}
