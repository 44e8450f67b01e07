import { type Computer, ComputerState, type Explanation, type Turn } from '../../shared/api.js';
import type { PastEvent } from '../../shared/console-protocol.js';
import { isTrouble } from '../parts.js';

interface Answer {
  explanation: Explanation | undefined;
  time?: Date | undefined;
}

const msOf = (time: Date | undefined): number => time?.getTime() ?? 0;

/**
 * "Why did this conversation stop?" The latest trouble since its last turn began says more than that turn's
 * success, or than the sleep that followed.
 */
export function answerFor(computer: Computer, last: Turn | undefined, events: PastEvent[]): Answer | undefined {
  const own = computer.state === ComputerState.RUNNING ? undefined : computer.explanation;
  // Earlier trouble says that the files are safe.
  if (isTrouble(own?.cause) || computer.state === ComputerState.DISCARDED) return { explanation: own };
  const turn = { explanation: last?.explanation, time: last?.endTime };
  // A stop outside any turn is in no record but its event, once the computer runs again.
  const stop = events.findLast(({ type }) => type === 'computer.stopped');
  const full = events.findLast(({ type }) => type === 'disk.exhausted');
  const troubles: Answer[] = [
    ...[stop, full].map((event) => ({ explanation: event?.data?.explanation, time: event?.time })),
    { explanation: computer.lastMemoryKill, time: computer.lastMemoryKillTime },
    turn,
  ].filter(({ explanation, time }) => isTrouble(explanation?.cause) && msOf(time) >= msOf(last?.beginTime));
  return troubles.sort((a, b) => msOf(a.time) - msOf(b.time)).at(-1) ?? (own ? { explanation: own } : turn);
}
