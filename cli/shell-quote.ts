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

/** That of --tenant. A printed command that left it out would act on another tenant's conversation of the same id. */
let tenantWords: string[] = [];

export function typeInTenant(tenant: string | undefined): void {
  tenantWords = tenant ? ['--tenant', tenant] : [];
}

/** A command to be pasted, which acts in the same tenant as this one. */
export function typedCommand(name: string, ...words: string[]): string {
  return ['casulo', name, ...[...tenantWords, ...words].map(typedWord)].join(' ');
}

/** The end of a command about a conversation: its tenant and agent, unless they go without saying, then `flags`, then its id. */
export function typedConversation(
  { agentId, conversationId }: { agentId: string; conversationId: string },
  ...flags: string[]
): string {
  const agent = agentId === 'default' && !process.env.CASULO_AGENT ? [] : ['--agent', agentId];
  return [...tenantWords, ...agent, ...flags, ...(conversationId.startsWith('-') ? ['--'] : []), conversationId]
    .map(typedWord)
    .join(' ');
}

/** A file's name as it is, or if that is not UTF-8, as it can be typed. */
export function typedName(name: string): string {
  return hasEscapes(name) ? shellQuote(name) : name;
}
