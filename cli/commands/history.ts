import { once } from 'node:events';
import { present } from '../../client/api.js';
import {
  type CheckpointStatus,
  FileType,
  ListHistoryResponse,
  PathChange,
  type Restore,
  type TurnHistory,
} from '../../shared/api.js';
import { CasuloError, hasReason } from '../../shared/errors.js';
import { word } from '../../shared/word.js';
import { describeRef, sayForked, sayRestored } from '../checkpoint-words.js';
import { computerOf, type ConversationFlags, showingRetrieval, withClient } from '../connect.js';
import { historyOf, latestCheckpoint, latestWriter, outcomeOf, ownTurn } from '../history.js';
import { lineage } from '../lineage.js';
import { ago, note, printable, say, sayJson, sayTable } from '../output.js';
import { typedName } from '../shell-quote.js';

type Flags = ConversationFlags & { json?: boolean; turn?: string };

export function undo(conversationId: string, flags: Flags): Promise<void> {
  const conversation = { agentId: flags.agent, conversationId };
  return withClient(flags, async (casulo) => {
    const turnId = await (flags.turn
      ? ownTurn(casulo, conversation, flags.turn)
      : latestWriter(casulo, conversation, { ended: false }));
    sayRestored(await showingRetrieval(casulo, conversation, casulo.undo(turnId)), { beforeTurn: turnId }, flags.json);
  });
}

export function fork(conversationId: string, newId: string, flags: Flags & { toAgent?: string }): Promise<void> {
  const conversation = { agentId: flags.agent, conversationId };
  return withClient(flags, async (casulo) => {
    const ref = flags.turn
      ? { afterTurn: await ownTurn(casulo, conversation, flags.turn) }
      : await latestCheckpoint(casulo, conversation);
    const computer = await casulo
      .fork(ref, { conversationId: newId, agentId: flags.toAgent ?? flags.agent })
      .catch((error: unknown) => {
        if (!hasReason(error, 'CHECKPOINT_GONE')) throw error;
        const advice =
          'To fork the files as they are now, run "casulo checkpoint create", then "casulo checkpoint fork".';
        throw new CasuloError(error.reason, `${error.message} ${advice}`);
      });
    sayForked(computer, ref, flags.json);
  });
}

/** A turn may change millions of paths, so each is printed as it comes. */
export function changes(conversationId: string, flags: Flags & { folder?: string }): Promise<void> {
  const conversation = { agentId: flags.agent, conversationId };
  return withClient(flags, async (casulo) => {
    const turnId = await (flags.turn
      ? ownTurn(casulo, conversation, flags.turn)
      : latestWriter(casulo, conversation, { ended: true }));
    if (!flags.turn && !flags.json) note(`turn ${printable(turnId)}`);
    let any = false;
    for await (const change of casulo.eachChange(turnId, { folder: flags.folder })) {
      say(flags.json ? JSON.stringify(PathChange.toJSON(change)) : changeLine(change));
      if (process.stdout.writableNeedDrain) await once(process.stdout, 'drain');
      any = true;
    }
    if (!any && !flags.json) note(`it changed nothing${flags.folder ? ` in ${printable(flags.folder)}` : ''}.`);
  });
}

function changeLine({ kind, path, type }: PathChange): string {
  const slash = type === FileType.FOLDER && path !== '/' ? '/' : '';
  return `${word(kind).padEnd(8)}  ${printable(typedName(path))}${slash}`;
}

export function history(
  conversationId: string,
  flags: Flags & { limit: number; drop?: boolean; label?: Record<string, string> },
): Promise<void> {
  const conversation = { agentId: flags.agent, conversationId };
  return withClient(flags, async (casulo) => {
    if (flags.drop) {
      const { id } = await computerOf(casulo, conversation);
      await casulo.computer(id).dropHistory();
      if (flags.json) return sayJson({ computerId: id });
      return say(`Deleted the automatic checkpoints of ${printable(conversationId)}. Its files and named ones stay.`);
    }
    const { turns: all, restores } = await historyOf(casulo, conversation);
    const wanted = Object.entries(flags.label ?? {});
    // Whether a turn is undone depends on the later ones, whatever their labels.
    const [read, turns]: [TurnHistory[], TurnHistory[]] = [[], []];
    let more = false;
    for await (const entry of all) {
      read.push(entry);
      if (!wanted.every(([name, value]) => entry.turn?.labels[name] === value)) continue;
      if ((more = turns.length === flags.limit)) break;
      turns.push(entry);
    }
    if (flags.json) sayJson(ListHistoryResponse.toJSON({ turns, restores, nextPageToken: '' }));
    else await sayHistory(turns, read, restores);
    if (more) note('there are earlier turns. A larger --limit shows them.');
  });
}

async function sayHistory(turns: TurnHistory[], read: TurnHistory[], restores: Restore[]): Promise<void> {
  const standing = new Set<TurnHistory>();
  let cutAt = 0;
  for await (const step of lineage(read, restores)) {
    if ('entry' in step) standing.add(step.entry);
    else if (step.restore.checkpoint?.name) cutAt = present(step.restore.time).getTime();
  }
  // Many checkpoints go for one reason, which is given once, under the table.
  const reasons: string[] = [];
  const statusOf = (status: CheckpointStatus | undefined): string => {
    const { kept, message, goneTime } = present(status);
    if (kept) return 'kept';
    if (!reasons.includes(message)) reasons.push(message);
    return `${goneTime ? `gone ${ago(goneTime)}` : 'none'} [${reasons.indexOf(message) + 1}]`;
  };
  const rows = turns.map((entry) => {
    const turn = present(entry.turn);
    const { id, beginTime } = turn;
    const undone = !standing.has(entry) && present(beginTime).getTime() > cutAt;
    return [
      id,
      ago(beginTime),
      `${outcomeOf(turn)}${undone ? ', undone' : ''}`,
      entry.wrote === undefined ? '?' : entry.wrote ? 'yes' : 'no',
      statusOf(entry.before),
      statusOf(entry.after),
    ];
  });
  if (rows.length === 0) say(read.length > 0 ? 'No turn matches.' : 'It has had no turns.');
  else sayTable(['TURN', 'BEGAN', 'STATE', 'WROTE', 'BEFORE', 'AFTER'], rows);
  if (reasons.length > 0) say();
  for (const [at, reason] of reasons.entries()) say(`[${at + 1}] ${printable(reason)}`);
  if (restores.length === 0) return;
  say();
  sayTable(
    ['RESTORE', 'WHEN', 'BACK TO'],
    restores.map(({ id, time, checkpoint }) => [id, ago(time), describeRef(present(checkpoint))]),
  );
}
