import { stripVTControlCharacters } from 'node:util';
import Table from 'cli-table3';
import { formatMemory, KIB, MIB } from '../shared/units.js';

export { ago, roughly } from '../client/ago.js';

const LINES =
  'top top-mid top-left top-right bottom bottom-mid bottom-left bottom-right left left-mid mid mid-mid right right-mid';
const NO_LINES = Object.fromEntries(LINES.split(' ').map((name) => [name, '']));
export const LONGEST_CELL = 60;
/** The library's time grows with the square of a table's rows. */
const ROWS_AT_ONCE = 100;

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

interface TableOptions {
  /** The columns from this one on are aligned to the right. */
  figuresFrom?: number;
  /** The last column is never cut short. */
  wholeLast?: boolean;
}

export function sayTable(head: string[], rows: string[][], { figuresFrom, wholeLast }: TableOptions = {}): void {
  const shorten = (text: string, at: number): string => {
    const cell = Array.from(printable(text));
    const fits = cell.length <= LONGEST_CELL || (wholeLast && at === head.length - 1);
    return fits ? cell.join('') : `${cell.slice(0, LONGEST_CELL - 1).join('')}…`;
  };
  const all = [head, ...rows.map((row) => row.map(shorten))];
  const draw = (from: number, colWidths: number[]): { text: string; widths: (number | null)[] } => {
    const table = new Table({
      chars: { ...NO_LINES, middle: '  ' },
      style: { head: [], border: [], 'padding-left': 0, 'padding-right': 0 },
      colAligns: head.map((_, at) => (at >= (figuresFrom ?? Infinity) ? 'right' : 'left')),
      colWidths,
    });
    table.push(...all.slice(from, from + ROWS_AT_ONCE));
    return { text: table.toString().replace(/ +$/gm, ''), widths: table.options.colWidths };
  };
  const starts = Array.from({ length: Math.ceil(all.length / ROWS_AT_ONCE) }, (_, at) => at * ROWS_AT_ONCE);
  const measured = starts.map((from) => draw(from, []).widths);
  const widths = head.map((_, at) => Math.max(...measured.map((each) => each[at] ?? 0)));
  for (const from of starts) say(draw(from, widths).text);
}

/** One line for each, but for those that are empty. */
export function sayFields(fields: Record<string, string | undefined>): void {
  const width = Math.max(...Object.keys(fields).map(({ length }) => length));
  for (const [name, value] of Object.entries(fields)) if (value) say(`${name.padEnd(width)}  ${printable(value)}`);
}

export function describeLabels(labels: Record<string, string>): string {
  return Object.entries(labels)
    .map(([name, value]) => `${name}=${value}`)
    .sort()
    .join(', ');
}

export function amount(bytes: number): string {
  return bytes >= MIB ? formatMemory(bytes) : bytes >= KIB ? `${Math.round(bytes / KIB)} KB` : `${bytes} B`;
}

export function decimal(value: number): string {
  return value > 0 && value < 0.005 ? '<0.01' : value.toFixed(2);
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
