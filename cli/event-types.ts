// Which events a person means.
import { quoted, SetupError } from '../shared/errors.js';
import { EVENT_TYPES, type EventType, isWanted } from '../shared/events.js';

/** What happens to a node by itself is no part of the audit trail. */
const BY_ITSELF: EventType[] = ['node.lost', 'node.returned', 'node.drained'];
const AUDITED = ['tenant', 'agent', 'token', 'node', 'link', 'console', 'webhook', 'erasure', 'key'];

export const AUDIT_TYPES = EVENT_TYPES.filter(
  (type) => AUDITED.some((family) => type.startsWith(`${family}.`)) && !BY_ITSELF.includes(type),
);

/** As the API takes them. "turn" stands for "turn.*". */
export function eventPatterns(typed: string[]): string[] {
  const patterns = typed.map((each) => {
    const pattern = each.includes('.') ? each : `${each}.*`;
    if (EVENT_TYPES.some((type) => isWanted(type, [pattern]))) return pattern;
    throw new SetupError(`There is no event type ${quoted(each)}. The types are ${EVENT_TYPES.join(', ')}.`);
  });
  return [...new Set(patterns)];
}
