import type { BeginTurnRequest } from '../../shared/api.js';
import { checkLabels } from '../checks.js';
import type { Labels } from '../store/rows.js';

/** The labels of a turn that begins, and of its computer from then on. Each is undefined if there are none. */
export function labelsAfter(
  earlier: Labels | undefined,
  { labels, turnLabels }: Pick<BeginTurnRequest, 'labels' | 'turnLabels'>,
  shared: boolean,
): { computer?: Labels; turn?: Labels } {
  const computer = merged(earlier, labels);
  const turn = merged(computer, turnLabels);
  for (const all of [computer, turn]) checkLabels("labels, with the computer's earlier ones,", all ?? {});
  return { computer: shared ? undefined : computer, turn };
}

function merged(earlier: Labels | undefined, given: Labels): Labels | undefined {
  const entries = Object.entries({ ...earlier, ...given }).filter(([, value]) => value !== '');
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}
