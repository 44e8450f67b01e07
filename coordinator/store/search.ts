// The two databases fold case differently, and PostgreSQL by its locale, so text is folded here and they only compare it.
import { type RawBuilder, sql } from 'kysely';

/**
 * One spelling for all the cases and encodings of a text. It ends in upper case because lower case depends on a letter's
 * place in the word (σ, ς), and goes through lower case so that ẞ, ß and SS meet. Stored rows hold the result, so a
 * change here needs a migration.
 */
export function fold(text: string): string {
  return text.normalize('NFKD').toLowerCase().toUpperCase().normalize('NFKC');
}

/** What a search finds a computer by. */
export function searchTextOf(computer: { id: string; agentId: string; conversationId: string }): string {
  return fold(`${computer.id} ${computer.agentId} ${computer.conversationId}`);
}

/** Whether a column of folded text holds what was searched for. */
export function holds(column: string, search: string): RawBuilder<boolean> {
  return sql`${sql.ref(column)} like ${`%${fold(search).replace(/[!%_]/g, '!$&')}%`} escape '!'`;
}
