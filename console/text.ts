// Figures and other people's text, put into words for a person.
import { showName } from '../shared/file-names.js';
import { formatMemory, MIB } from '../shared/units.js';

/** Controls but the tab, and the marks that hide or turn text around. */
const UNSEEN = /(?!\t)[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}\u200b\ufeff]/gu;

export const counted = (count: number, noun: string): string =>
  `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;

export const formatAmount = (amount: number): string =>
  amount.toLocaleString('en', { minimumFractionDigits: 2, maximumFractionDigits: 2 });

export const formatDuration = (seconds: number): string =>
  seconds < 120 ? `${seconds.toFixed(1)}\u00a0s` : `${Math.round(seconds / 60)}\u00a0min`;

export const formatSize = (bytes: number): string =>
  bytes >= MIB ? formatMemory(bytes) : bytes >= 1024 ? `${Math.round(bytes / 1024)} KB` : `${bytes} B`;

/** A name or a line, with an escape for each byte that is not UTF-8 and each character that would not be seen. */
export function visible(text: string): string {
  return showName(text).replace(UNSEEN, (found) => {
    const code = found.charCodeAt(0);
    return code < 0x80 ? `\\x${code.toString(16).padStart(2, '0')}` : `\\u${code.toString(16).padStart(4, '0')}`;
  });
}
