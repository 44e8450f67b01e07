import type { AdviseSizeResponse } from './api.js';
import { formatMemory } from './units.js';

/** The advice on an agent's size in sentences, for the command and the console. */
export function sizeAdvice(advice: AdviseSizeResponse, maxSize = ''): string[] {
  const { turns, presentSize, advisedSize, peakMemoryBytes, killedTurns } = advice;
  if (turns === 0) return ['No turn of this agent has ended yet, so there is nothing to go by.'];
  const seen = [
    `Over its last ${turns === 1 ? 'turn' : `${turns} turns`}, a computer held at most ${formatMemory(peakMemoryBytes)}.`,
    `${killedTurns || 'None'} ran out of memory at its size, ${presentSize}${maxSize && `, which grows up to ${maxSize}`}.`,
  ];
  if (!advisedSize) return [...seen, 'No size has that much to spare. Split the work, or have it use less memory.'];
  if (advisedSize === presentSize) return [...seen, 'Keep that size.'];
  const caveat = killedTurns > 0 ? ', though work that was killed may need more' : '';
  return [...seen, `The smallest size that fits is ${advisedSize}${caveat}.`];
}
