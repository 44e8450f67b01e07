import { LIMITS } from '../../shared/limits.js';
import { checkText, checkOptionalText, invalid } from '../checks.js';
import type { Labels } from '../store/rows.js';

export function checkMetadata(metadata: Labels): void {
  const entries = Object.entries(metadata);
  const [{ count }, { metadataBytes }] = [LIMITS.labels, LIMITS.sandboxes];
  if (entries.length > count) throw invalid(`metadata has ${entries.length} entries, and the limit is ${count}.`);
  for (const [name] of entries) checkText('A name in metadata', name);
  checkOptionalText('metadata', entries.flat().join(''), metadataBytes);
}

/** The entries that can be labels. */
export function labelsOf(metadata: Labels): Labels {
  const { nameBytes, valueBytes } = LIMITS.labels;
  const fits = ([name, value]: [string, string]): boolean =>
    value !== '' &&
    !name.includes('=') &&
    Buffer.byteLength(name) <= nameBytes &&
    Buffer.byteLength(value) <= valueBytes;
  return Object.fromEntries(Object.entries(metadata).filter(fits));
}
