// One page of a computer's turns, with its restores and named checkpoints in their places.
import {
  type Checkpoint,
  type Computer,
  type Restore,
  type Turn,
  type TurnHistory,
  TurnState,
} from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import { api } from '../api.js';
import type { Refused } from '../connection.js';

const PAGE_TURNS = 20;

export type Entry = { id: string; time: Date | undefined } & (
  | { kind: 'turn'; turn: Turn; history: TurnHistory; undone: boolean }
  | { kind: 'restore'; restore: Restore }
  | { kind: 'named'; checkpoint: Checkpoint }
);

export interface Timeline {
  /** Newest first. */
  entries: Entry[];
  next: string;
  busy: boolean;
  /** All that are remembered, newest first. */
  restores: Restore[];
  /** By id, the turns that those name. A turn that has been forgotten is undefined. */
  targets: Map<string, Turn | undefined>;
}

const msOf = (time: Date | undefined): number => time?.getTime() ?? 0;

async function findTargets(restores: Restore[], known: Timeline['targets'] | undefined): Promise<Timeline['targets']> {
  const ids = new Set(restores.flatMap(({ checkpoint }) => checkpoint?.beforeTurn || checkpoint?.afterTurn || []));
  const find = async (turnId: string): Promise<Turn | undefined> =>
    known?.has(turnId)
      ? known.get(turnId)
      : api.turns.getTurn({ turnId }).then(
          ({ turn }) => turn,
          (error: Refused) => (error.reason === 'TURN_NOT_FOUND' ? undefined : Promise.reject(error)),
        );
  return new Map(await Promise.all([...ids].map(async (id) => [id, await find(id)] as const)));
}

/**
 * The spans of time whose writes are not in the computer's files now. It follows the files back from the latest
 * restore, so one that was itself taken back counts for nothing. It stops at a checkpoint whose time is not known.
 */
function undoneSpans(
  computerId: string,
  { restores, targets }: Pick<Timeline, 'restores' | 'targets'>,
  named: Checkpoint[],
): [fromMs: number, toMs: number][] {
  const takenAt = ({ checkpoint, time }: Restore): Date | undefined => {
    const { name, beforeTurn = '', afterTurn = '', beforeRestore } = checkpoint ?? {};
    if (beforeRestore) return restores.find(({ id }) => id === beforeRestore)?.time;
    // A name can be deleted and used again.
    if (name) return named.find((each) => each.name === name && msOf(each.createTime) <= msOf(time))?.createTime;
    const turn = targets.get(beforeTurn || afterTurn);
    if (turn && turn.computerId !== computerId) return new Date(0);
    return beforeTurn ? turn?.beginTime : turn?.endTime;
  };
  const spans: [number, number][] = [];
  for (const restore of restores) {
    if (msOf(restore.time) >= (spans.at(-1)?.[0] ?? Infinity)) continue;
    const from = takenAt(restore);
    if (!from) break;
    spans.push([msOf(from), msOf(restore.time)]);
  }
  return spans;
}

export async function loadTimeline(computer: Computer, pageToken: string, before?: Timeline): Promise<Timeline> {
  const { id: computerId, agentId, conversationId } = computer;
  const [page, { checkpoints }] = await Promise.all([
    api.checkpoints.listHistory({ computerId, pageSize: PAGE_TURNS, pageToken }),
    api.checkpoints.listCheckpoints({ agentId, conversationId, pageSize: LIMITS.namedCheckpoints.computer }),
  ]);
  // Only the first page has the restores.
  const first = pageToken ? await api.checkpoints.listHistory({ computerId, pageSize: 1 }) : page;
  const { restores } = first;
  const named = checkpoints.filter((each) => each.computerId === computerId);
  const targets = await findTargets(restores, before?.targets);
  const spans = undoneSpans(computerId, { restores, targets }, named);

  const turns = page.turns.map((history): Entry => {
    const turn = history.turn as Turn;
    const undone = spans.some(([from, to]) => from <= msOf(turn.beginTime) && msOf(turn.beginTime) < to);
    return { kind: 'turn', id: turn.id, time: turn.beginTime, turn, history, undone };
  });
  const others = [
    ...restores.map((restore): Entry => ({ kind: 'restore', id: restore.id, time: restore.time, restore })),
    ...named.map((checkpoint): Entry => ({
      kind: 'named',
      id: checkpoint.id,
      time: checkpoint.createTime,
      checkpoint,
    })),
  ];

  // What happened between two pages goes at the foot of the newer one.
  const next = page.nextPageToken;
  const older =
    next && others.length > 0
      ? await api.checkpoints.listHistory({ computerId, pageSize: 1, pageToken: next })
      : undefined;
  const [fromMs, toMs] = [msOf(older?.turns[0]?.turn?.beginTime), pageToken ? msOf(turns[0]?.time) : Infinity];
  const entries = [...turns, ...others.filter(({ time }) => fromMs <= msOf(time) && msOf(time) < toMs)];
  entries.sort((a, b) => msOf(b.time) - msOf(a.time));
  return { entries, next, busy: first.turns[0]?.turn?.state === TurnState.BUSY, restores, targets };
}
