import { type CasuloEvent, Cause } from '../client/index.js';
import { formatMemory } from '../shared/units.js';
import { word } from '../shared/word.js';
import { failureOf } from './builds.js';
import { describeRef } from './checkpoint-words.js';
import { printable } from './output.js';

export function conversationOf({ data }: CasuloEvent): string | undefined {
  return data.turn?.conversationId ?? data.checkpoint?.conversationId ?? data.computer?.conversationId;
}

export function describeEvent(event: CasuloEvent): string {
  const { computer, checkpoint, environment } = event.data;
  const owner = checkpoint ?? computer;
  const who = conversationOf(event) || (owner ? `${owner.agentId} (shared)` : (environment?.agentId ?? event.subject));
  return `${event.type.padEnd(20)}  ${printable(who).padEnd(12)}  ${detailOf(event)}`.trimEnd();
}

function detailOf({ type, data }: CasuloEvent): string {
  const { computer, turn, usage, explanation, thresholdPercent, restore, forkedFrom, checkpoint, environment } = data;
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
