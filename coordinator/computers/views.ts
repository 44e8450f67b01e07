// Rows as the API and the events show them.
import {
  type Computer as ComputerView,
  ComputerState,
  type Question,
  type Restore,
  type Retrieval,
  SandboxEnd,
  type SandboxStatus,
  type Turn,
} from '../../shared/api.js';
import { toDate, toDuration } from '../../shared/clock.js';
import type { Context } from '../context.js';
import { unsavedSince } from '../saves/progress.js';
import type { ComputerRow, QuestionRow, RestoreRow, SandboxRow, TurnRow } from '../store/rows.js';
import { receiptOf, storedBytesOf } from './bill.js';

/** What a computer's row does not say. `saveProblem` is set, if only empty, where there is an object store. */
export interface Circumstances {
  nodeLost?: boolean;
  hibernatesAt?: number;
  expiresAt?: number;
  saveProblem?: string;
  retrieval?: Retrieval;
}

export function computerView(row: ComputerRow, around: Circumstances): ComputerView {
  const { nodeLost, hibernatesAt, expiresAt, saveProblem: problem, retrieval } = around;
  const discarded = row.state === ComputerState.DISCARDED;
  const times = { time: toDate(row.saved?.at), unsavedSinceTime: toDate(unsavedSince(row)) };
  const { id, agentId, conversationId, nodeId, size, explanation, runningSeconds, cpuSeconds } = row;
  const doomedAt = row.sandbox?.atTimeout === SandboxEnd.DISCARD ? row.sandbox.endAt : undefined;
  // A sandbox's turn keeps its files until its timeout. One that a crash left with no turn may expire before that.
  const endsAt = row.hadTurn ? (doomedAt ?? expiresAt) : Math.min(doomedAt ?? Infinity, expiresAt ?? Infinity);
  const state = nodeLost && !discarded ? ComputerState.UNREACHABLE : row.state;
  return {
    ...{ id, agentId, conversationId, nodeId, size, state, explanation, runningSeconds, cpuSeconds },
    ...{ tenant: row.tenant, labels: row.labels ?? {}, storedBytes: storedBytesOf(row) },
    hibernateTime: state === ComputerState.RUNNING && !row.sandbox?.turnId ? toDate(hibernatesAt) : undefined,
    createTime: toDate(row.createdAt),
    eraseTime: toDate(row.erasedAt),
    lastMemoryKill: row.lastMemoryKill?.explanation,
    lastMemoryKillTime: toDate(row.lastMemoryKill?.at),
    save:
      problem === undefined || discarded
        ? undefined
        : { turnId: row.saved?.covers.lastTurnId ?? '', ...times, problem },
    sandbox: row.sandbox && sandboxStatus(row.sandbox),
    retrieval: row.move ? retrieval : undefined,
    expireTime: discarded || endsAt === Infinity ? undefined : toDate(endsAt),
  };
}

function sandboxStatus({ template, turnId = '', endAt, atTimeout }: SandboxRow): SandboxStatus {
  return { template, turnId, endTime: toDate(endAt), atTimeout };
}

export function turnView(row: TurnRow, { timers, publicUrl }: Pick<Context, 'timers' | 'publicUrl'>): Turn {
  const { id, agentId, conversationId, computerId, state, waitReason, explanation, version, lastMemoryKill } = row;
  return {
    ...{ id, agentId, conversationId, computerId, state, waitReason, explanation, version, lastMemoryKill },
    ...{ tenant: row.tenant, labels: row.labels ?? {}, receipt: receiptOf(row, publicUrl) },
    questions: row.questions?.map(questionView) ?? [],
    hosts: row.hosts ?? [],
    peakMemoryBytes: row.peakBytes ?? 0,
    signalTimeout: toDuration(timers.signalTimeoutMs),
    beginTime: toDate(row.beganAt),
    endTime: toDate(row.endedAt),
  };
}

export function questionView({ askedAt, heldUntil, ...rest }: QuestionRow): Question {
  return { ...rest, askTime: toDate(askedAt), holdEndTime: toDate(heldUntil) };
}

export function restoreView({ id, checkpoint, at }: RestoreRow): Restore {
  return { id, checkpoint, time: toDate(at) };
}
