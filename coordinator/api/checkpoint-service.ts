import { posix } from 'node:path';
import {
  CheckpointRef,
  type CheckpointServiceDefinition,
  type CheckpointStatus,
  ComputerState,
  type RestoreCheckpointResponse,
  type TurnHistory,
  TurnState,
} from '../../shared/api.js';
import { toDate } from '../../shared/clock.js';
import { type Gone, snapshotAt, whyGone, wrote } from '../../shared/history.js';
import { LIMITS } from '../../shared/limits.js';
import { History } from '../../shared/node-protocol.js';
import { asMoved, goneWith, keyOf, neverTaken, type Side } from '../checkpoints/finder.js';
import type { Restored } from '../checkpoints/restores.js';
import {
  badPageToken,
  checkOptionalPath,
  checkOptionalText,
  checkPath,
  checkText,
  invalid,
  readPage,
} from '../checks.js';
import { restoreView, turnView } from '../computers/views.js';
import type { Core } from '../core.js';
import { retrievedShelf } from '../saves/shelf.js';
import type { ComputerRow, TurnRow } from '../store/rows.js';
import type { Served } from './gate.js';

const WORKSPACE = '/workspace';

export function checkpointService(core: Core): Served<CheckpointServiceDefinition> {
  const { context, registry, workers, finder, named, restores } = core;

  const restored = ({ computer, restore }: Restored): RestoreCheckpointResponse => ({
    computer: registry.view(computer.row),
    restore: restore && restoreView(restore),
  });

  async function historyOf(row: ComputerRow): Promise<History | undefined> {
    // To list them is no reason to bring it back.
    if (row.state === ComputerState.ARCHIVED && row.saved) {
      const named = row.saved.shelf.history.snapshots.flatMap(({ pins }) => pins);
      return retrievedShelf(row, row.saved, named, true).history;
    }
    const computer = registry.find(row.id);
    if (!computer || computer.discarded) return undefined;
    if (!row.lastTurn) return History.fromPartial({});
    await finder.settle(computer);
    return (await finder.ask({ computer }, (node) => node.getHistory({ computerId: row.id }))).history;
  }

  function turnHistory(row: ComputerRow, turn: TurnRow, history: History | undefined): TurnHistory {
    const gone = ({ message, goneAt }: Gone): CheckpointStatus => ({ kept: false, message, goneTime: toDate(goneAt) });
    const status = (side: Side): CheckpointStatus => {
      const key = keyOf(turn, side);
      if (!key) return gone(neverTaken(row));
      if (!history) return gone(goneWith(row));
      if (side === 'after' && turn.state !== TurnState.ENDED) return gone({ message: 'The turn has not ended yet.' });
      return snapshotAt(history, key) ? { ...gone({ message: '' }), kept: true } : gone(whyGone(history, key));
    };
    const [before, after] = [keyOf(turn, 'before')?.mark, keyOf(turn, 'after')?.mark];
    const known = history && before && after && turn.state === TurnState.ENDED;
    return {
      turn: turnView(turn, context),
      wrote: known ? wrote(history, before, after) : undefined,
      before: status('before'),
      after: status('after'),
    };
  }

  return {
    async undoTurn({ turnId, requestId }, _, { tenant }) {
      checkOptionalText('request_id', requestId);
      const checkpoint = CheckpointRef.fromPartial({ beforeTurn: checkText('turn_id', turnId) });
      return restored(await restores.restore({ tenant, checkpoint, requestId, agentId: '', conversationId: '' }));
    },

    restoreCheckpoint: async (request, _, { tenant }) =>
      restored(await restores.restore(checkTarget({ ...request, tenant }))),

    async forkCheckpoint(request, _, { tenant }) {
      checkText('conversation_id', request.conversationId);
      return { computer: registry.view((await restores.fork(checkTarget({ ...request, tenant }))).row) };
    },

    async listChanges({ turnId, pageSize, pageToken, folder }, signal, { tenant }) {
      checkText('turn_id', turnId);
      checkOptionalPath('folder', folder);
      const afterPath = Buffer.from(pageToken, 'base64url').toString();
      if (pageToken && (toToken(afterPath) !== pageToken || !afterPath.startsWith('/'))) throw badPageToken();
      const { usual, most } = LIMITS.changesPerPage;
      const page = {
        afterPath,
        limit: Math.min(pageSize || usual, most),
        folder: posix.resolve(WORKSPACE, folder || '/'),
      };
      const left = await finder.locate(tenant, { afterTurn: turnId });
      const { key } = await finder.locate(tenant, { beforeTurn: turnId });
      const { changes, more } = await finder.ask(left, (node, after) =>
        node.compare(
          { ...page, before: { ...key, computerId: after.computerId }, after },
          { signal, timeoutMs: Infinity },
        ),
      );
      return { changes, nextPageToken: more ? toToken(changes.at(-1)?.path ?? '') : '' };
    },

    async *readCheckpointFile({ checkpoint, path, ...range }, signal, { tenant }) {
      checkPath('path', path);
      // It is not tidied, since what `..` means depends on the links before it.
      const file = { ...range, path: path.startsWith('/') ? path : `${WORKSPACE}/${path}` };
      const origin = await finder.locate(tenant, checkRef(checkpoint));
      try {
        yield* await finder.ask(origin, (node, source) => node.read({ ...file, source }, { signal }));
      } catch (error) {
        throw asMoved(error);
      }
    },

    async listHistory({ computerId, ...paging }) {
      const row = await registry.row(checkText('computer_id', computerId));
      // The turns are read first, so that each that has ended has its checkpoints by the time the node answers.
      const { rows, nextPageToken } = await readPage(row.tenant, { ...paging, ...row, labels: {} }, async (page) =>
        (await context.store.turns(page)).filter(({ position }) => position > row.position),
      );
      const history = await historyOf(registry.find(computerId)?.row ?? row);
      return {
        turns: rows.filter((turn) => turn.computerId === computerId).map((turn) => turnHistory(row, turn, history)),
        restores: paging.pageToken ? [] : row.restores?.map(restoreView).reverse(),
        nextPageToken,
      };
    },

    async dropHistory({ computerId, requestId }) {
      checkOptionalText('request_id', requestId);
      const computer = await registry.usable(checkText('computer_id', computerId));
      await workers.run(computer, (worker) => worker.history.dropHistory(requestId));
      return {};
    },

    async createCheckpoint(request, _, { tenant }) {
      checkText('computer_id', request.computerId);
      checkName(request.name);
      checkOptionalText('request_id', request.requestId);
      return { checkpoint: registry.checkpointView(await named.create(tenant, request)) };
    },

    getCheckpoint: async ({ name }, _, { tenant }) => ({
      checkpoint: registry.checkpointView(await finder.named(tenant, checkName(name))),
    }),

    async listCheckpoints(request, _, { tenant }) {
      const { rows, nextPageToken } = await readPage(tenant, request, (page) => context.store.checkpoints(page));
      return { checkpoints: rows.map((row) => registry.checkpointView(row)), nextPageToken };
    },

    async deleteCheckpoint({ name, requestId }, _, { tenant }) {
      checkOptionalText('request_id', requestId);
      await named.delete(tenant, checkName(name), requestId);
      return {};
    },
  };
}

const toToken = (path: string): string => Buffer.from(path).toString('base64url');

const checkName = (name: string): string => checkText('name', name, LIMITS.namedCheckpoints.nameBytes);

function checkRef(ref: CheckpointRef | undefined): CheckpointRef {
  const given = Object.values({ ...ref }).filter(Boolean);
  if (!ref || given.length !== 1)
    throw invalid('checkpoint must have exactly one of name, before_turn, after_turn and before_restore.');
  checkText('checkpoint', given.join(''));
  return ref;
}

function checkTarget<Request extends Record<'agentId' | 'conversationId' | 'requestId', string>>(
  request: Request & { checkpoint: CheckpointRef | undefined },
): Request & { checkpoint: CheckpointRef } {
  checkOptionalText('agent_id', request.agentId);
  checkOptionalText('conversation_id', request.conversationId);
  checkOptionalText('request_id', request.requestId);
  return { ...request, checkpoint: checkRef(request.checkpoint) };
}
