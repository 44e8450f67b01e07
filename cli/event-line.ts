import { type CasuloEvent, Cause } from '../client/index.js';
import { formatMemory } from '../shared/units.js';
import { word } from '../shared/word.js';
import { printable } from './output.js';

export function conversationOf({ data }: CasuloEvent): string | undefined {
  return data.turn?.conversationId ?? data.computer?.conversationId;
}

export function describeEvent(event: CasuloEvent): string {
  const { computer } = event.data;
  const who = conversationOf(event) || (computer ? `${computer.agentId} (shared)` : event.subject);
  return `${event.type.padEnd(19)}  ${printable(who).padEnd(12)}  ${detailOf(event)}`.trimEnd();
}

function detailOf({ type, data: { computer, turn, usage, explanation, thresholdPercent } }: CasuloEvent): string {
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
