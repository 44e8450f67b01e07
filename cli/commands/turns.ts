import { present } from '../../client/api.js';
import { eachPage } from '../../client/pages.js';
import { Receipt, Turn, TurnState } from '../../shared/api.js';
import { quoted, SetupError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { word } from '../../shared/word.js';
import { describeActor } from '../audit-words.js';
import { noteOtherTenants, withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { outcomeOf } from '../history.js';
import { ago, amount, decimal, describeLabels, note, say, sayFields, sayJson, sayTable } from '../output.js';
import { typedConversation } from '../shell-quote.js';
import { utc } from '../times.js';
import { sayTraffic } from './hosts.js';

type Flags = ConnectFlags & { json?: boolean };

export async function ls(
  conversationId: string | undefined,
  flags: Flags & { agent?: string; label?: Record<string, string>; limit: number },
): Promise<void> {
  const agentId = flags.agent ?? (conversationId && (process.env.CASULO_AGENT || 'default'));
  const filter = { agentId, conversationId, labels: flags.label };
  const found: Turn[] = [];
  await withClient(flags, async (casulo) => {
    const { api } = casulo;
    if (agentId) await api.agents.getAgent({ agentId });
    const pageSize = Math.min(flags.limit + 1, LIMITS.pageSize);
    for await (const page of eachPage((request) => api.turns.listTurns({ ...filter, ...request }), pageSize))
      if (found.push(...page.turns) > flags.limit) break;
    if (found.length === 0) await noteOtherTenants(casulo, flags);
  });
  const turns = found.slice(0, flags.limit);
  if (flags.json) sayJson(turns.map((turn) => Turn.toJSON(turn)));
  else if (turns.length === 0) say(agentId || flags.label ? 'No turn matches.' : 'No turns.');
  else sayTurns(turns);
  if (found.length > turns.length) note('there are earlier turns. A larger --limit shows them.');
}

function sayTurns(turns: Turn[]): void {
  const anyLabel = turns.some(({ labels }) => describeLabels(labels));
  sayTable(
    ['TURN', 'CONVERSATION', 'AGENT', 'BEGAN', 'STATE', 'WORKED', anyLabel ? 'LABELS' : ''],
    turns.map((turn) => [
      turn.id,
      turn.conversationId,
      turn.agentId,
      ago(turn.beginTime),
      outcomeOf(turn),
      turn.receipt ? `${decimal(turn.receipt.workSeconds)} s` : '',
      describeLabels(turn.labels),
    ]),
  );
}

export async function receipt(turnId: string, flags: Flags): Promise<void> {
  const turn = present((await withClient(flags, ({ api }) => api.turns.getTurn({ turnId }))).turn);
  const { tenant, agentId, conversationId, labels, beginTime, endTime, state, receipt: kept } = turn;
  if (state !== TurnState.ENDED)
    throw new SetupError(`The turn ${quoted(turnId)} is still ${word(state)}. It has a receipt once it has ended.`);
  if (!kept) throw new SetupError(`The turn ${quoted(turnId)} ended before Casulo kept receipts.`);
  if (!flags.json) return sayReceipt(turn, kept);
  const whose = { turnId, tenant, agentId, conversationId, labels, beginTime, endTime };
  sayJson({ ...whose, cause: turn.explanation?.cause, ...(Receipt.toJSON(kept) as object) });
}

function sayReceipt(turn: Turn, kept: Receipt): void {
  const { caller, sizes, hosts, changesUrl } = kept;
  sayFields({
    Turn: turn.id,
    Tenant: turn.tenant,
    Agent: turn.agentId,
    Conversation: turn.conversationId,
    Labels: describeLabels(turn.labels),
    'Called by': caller && describeActor(caller),
    Began: utc(turn.beginTime),
    Ended: `${utc(turn.endTime)}, ${outcomeOf(turn)}`,
    Worked: `${decimal(kept.workSeconds)} s`,
    Waited: `${decimal(kept.waitSeconds)} s`,
    CPU: `${decimal(kept.cpuSeconds)} s`,
    Memory: `${decimal(kept.gbSeconds)} GB-s, with a peak of ${amount(kept.peakMemoryBytes)}`,
    Commands: describeCommands(kept),
  });
  if (sizes.length > 0) {
    say();
    sayTable(
      ['SIZE', 'SECONDS', 'CPU s', 'GB-s'],
      sizes.map(({ size, seconds, cpuSeconds, gbSeconds }) => [size, ...[seconds, cpuSeconds, gbSeconds].map(decimal)]),
      { figuresFrom: 1 },
    );
  }
  say();
  sayTraffic(hosts);
  if (changesUrl)
    say(`\nIts changed files:\n\n  ${changesUrl}\n  casulo changes ${typedConversation(turn, '--turn', turn.id)}`);
}

function describeCommands({ commands, causes }: Receipt): string {
  const running = causes.reduce((left, { count }) => left - count, commands);
  const parts = causes.map(({ cause, count }) => `${count} ${word(cause)}`);
  if (running > 0) parts.push(`${running} left running`);
  return commands > 0 ? `${commands} (${parts.join(', ')})` : '0';
}
