import { stripVTControlCharacters } from 'node:util';
import Table from 'cli-table3';
import ms from 'ms';

const LINES =
  'top top-mid top-left top-right bottom bottom-mid bottom-left bottom-right left left-mid mid mid-mid right right-mid';
const NO_LINES = Object.fromEntries(LINES.split(' ').map((name) => [name, '']));
export const LONGEST_CELL = 60;

export function say(line = ''): void {
  process.stdout.write(`${line}\n`);
}

/** For the person, where standard output belongs to a command or a file. */
export function note(line: string): void {
  process.stderr.write(`casulo: ${line}\n`);
}

export function sayJson(value: unknown): void {
  say(JSON.stringify(value, undefined, 2));
}

/** A user's text, with nothing in it that a terminal would obey. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu,
    (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** The same for a script or a log, which keeps its lines and tabs, and loses its colours. */
export function printableLines(text: string): string {
  return stripVTControlCharacters(text)
    .replace(/\r+\n?/g, '\n')
    .replace(/[^\n\t]+/g, printable);
}

export function sayTable(head: string[], rows: string[][]): void {
  const style = { head: [], border: [], 'padding-left': 0, 'padding-right': 0 };
  const table = new Table({ head, chars: { ...NO_LINES, middle: '  ' }, style });
  const shorten = (cell: string[]): string =>
    cell.length > LONGEST_CELL ? `${cell.slice(0, LONGEST_CELL - 1).join('')}…` : cell.join('');
  for (const row of rows) table.push(row.map((cell) => shorten(Array.from(printable(cell)))));
  say(table.toString().replace(/ +$/gm, ''));
}

export function roughly(durationMs: number): string {
  return durationMs < 1000 ? '0s' : ms(durationMs);
}

export function ago(time: Date | undefined): string {
  return time ? `${roughly(Date.now() - time.getTime())} ago` : '';
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

/** Such as "2 computers and 1 environment". What there is none of is left out. */
export function countedTogether(counts: Record<string, number>): string {
  return Object.entries(counts)
    .flatMap(([noun, count]) => (count > 0 ? counted(count, noun) : []))
    .join(' and ');
}
