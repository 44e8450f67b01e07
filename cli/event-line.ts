import { type CasuloEvent, Cause } from '../client/index.js';
import { DEFAULT_TENANT } from '../shared/tenants.js';
import { formatMemory } from '../shared/units.js';
import { word } from '../shared/word.js';
import { auditDetailOf, describeActor } from './audit-words.js';
import { failureOf } from './builds.js';
import { describeRef } from './checkpoint-words.js';
import { printable, roughly } from './output.js';
import { ANSWER_WORDS, describeQuestion } from './questions.js';
import { describeRetrieval } from './retrieval.js';

const WIDTHS = { tenant: 12, type: 20, who: 12 };

export function conversationOf({ data }: CasuloEvent): string | undefined {
  return data.turn?.conversationId ?? data.checkpoint?.conversationId ?? data.computer?.conversationId;
}

/** With its time and actor. The tenant "default" goes without saying, unless the events are every tenant's. */
export function eventLine(event: CasuloEvent, allTenants = false): string {
  const { time, tenant, data } = event;
  const isToday = time.toDateString() === new Date().toDateString();
  const when = time.toLocaleString('sv').slice(isToday ? -8 : 0);
  const named = allTenants || (tenant !== undefined && tenant !== DEFAULT_TENANT);
  const whose = named ? [printable(tenant ?? '-').padEnd(allTenants ? WIDTHS.tenant : 0)] : [];
  const actor = data.actor ? [`by ${printable(describeActor(data.actor))}`] : [];
  return [when, ...whose, describeEvent(event).padEnd(WIDTHS.type + 2 + WIDTHS.who), ...actor].join('  ').trimEnd();
}

export function describeEvent(event: CasuloEvent): string {
  const { computer, checkpoint, environment, store, agentId } = event.data;
  const owner = checkpoint ?? computer;
  const who =
    conversationOf(event) ||
    agentId ||
    (owner
      ? `${owner.agentId} (shared)`
      : (environment?.agentId ?? store?.url ?? event.data.tenant?.id ?? event.subject));
  const audited = auditDetailOf(event);
  const detail = audited === undefined ? (savingDetailOf(event) ?? detailOf(event)) : printable(audited);
  return `${event.type.padEnd(WIDTHS.type)}  ${printable(who).padEnd(WIDTHS.who)}  ${detail}`.trimEnd();
}

function savingDetailOf({ type, time, data }: CasuloEvent): string | undefined {
  const { computer, store, explanation, fromNodeId } = data;
  if (store) return printable(store.problem);
  if (!computer) return undefined;
  const { nodeId, save, retrieval, expireTime } = computer;
  if (type === 'computer.saved') return save?.turnId ? `up to turn ${printable(save.turnId)}` : '';
  if (type === 'computer.archived') return fromNodeId && `from node ${fromNodeId}`;
  if (type === 'computer.retrieving') return retrieval && describeRetrieval(retrieval);
  if (type === 'computer.retrieved') return `to node ${nodeId}`;
  if (type === 'computer.recovered') return `on node ${nodeId}. ${explanation?.message ?? ''}`;
  if (type === 'computer.expiring' && expireTime)
    return `its files are discarded in ${roughly(expireTime.getTime() - time.getTime())}, unless it is used`;
  return undefined;
}

function detailOf({ type, data }: CasuloEvent): string {
  const { computer, turn, usage, explanation, thresholdPercent, restore, forkedFrom, checkpoint, environment } = data;
  const { question } = data;
  if (question && type === 'turn.asked') return describeQuestion(question);
  if (question) return `${printable(question.host)} is ${ANSWER_WORDS[question.answer] ?? 'answered'}`;
  if (restore?.checkpoint) return `to ${describeRef(restore.checkpoint)}`;
  if (forkedFrom) return `${computer?.size}, from ${describeRef(forkedFrom)}`;
  if (checkpoint) return printable(checkpoint.name);
  if (environment) return failureOf(environment.error) || `build ${environment.buildId}`;
  if (type === 'memory.warning' && usage) {
    return `passed ${thresholdPercent}%: ${formatMemory(usage.memoryBytes)} of ${formatMemory(usage.memoryLimitBytes)}`;
  }
  if (
    type === 'computer.resized' &&
    explanation &&
    [Cause.OUT_OF_MEMORY, Cause.HOST_OUT_OF_MEMORY].includes(explanation.cause)
  )
    return explanation.message;
  if (type === 'computer.created' || type === 'computer.resized') return computer?.size ?? '';
  if (type === 'turn.paused' && turn) return `waits for ${word(turn.waitReason)}`;
  return explanation?.message ?? '';
}
