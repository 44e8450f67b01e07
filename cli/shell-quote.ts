import { hasEscapes, showName } from '../shared/file-names.js';
import { printable } from './output.js';

/** One word for a POSIX shell, whatever it holds. One with bytes that are not UTF-8 needs bash. */
export function shellQuote(text: string): string {
  if (hasEscapes(text)) return `$'${showName(text.replace(/['\\]/g, '\\$&'))}'`;
  return /^[\w@%+:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}

/** One word of a command that is printed to be pasted. If it holds what a terminal would obey, it needs bash. */
export function typedWord(text: string): string {
  if (printable(text) === text) return shellQuote(text);
  return `$'${printable(text.replace(/['\\]/g, '\\$&').replaceAll('\n', '\\n'))}'`;
}

/** The end of a command about a conversation: its agent, unless that goes without saying, then `flags`, then its id. */
export function typedConversation(
  { agentId, conversationId }: { agentId: string; conversationId: string },
  ...flags: string[]
): string {
  const agent = agentId === 'default' && !process.env.CASULO_AGENT ? [] : ['--agent', agentId];
  return [...agent, ...flags, ...(conversationId.startsWith('-') ? ['--'] : []), conversationId]
    .map(typedWord)
    .join(' ');
}

/** A file's name as it is, or if that is not UTF-8, as it can be typed. */
export function typedName(name: string): string {
  return hasEscapes(name) ? shellQuote(name) : name;
}
