// Which events a person means.
import { quoted, SetupError } from '../shared/errors.js';
import { EVENT_TYPES, isWanted } from '../shared/events.js';

/** As the API takes them. "turn" stands for "turn.*". */
export function eventPatterns(typed: string[]): string[] {
  const patterns = typed.map((each) => {
    const pattern = each.includes('.') ? each : `${each}.*`;
    if (EVENT_TYPES.some((type) => isWanted(type, [pattern]))) return pattern;
    throw new SetupError(`There is no event type ${quoted(each)}. The types are ${EVENT_TYPES.join(', ')}.`);
  });
  return [...new Set(patterns)];
}
