// CSV in which a text stays text. A spreadsheet ignores quotes when it decides what a cell is: it runs =1+1, and makes
// a number of 007 and a date of SEPT2. Only an apostrophe in front stops that.
import { stringify } from 'csv-stringify/sync';
import { printable } from './output.js';

const LOCALES = 'en pt es fr de it nl sv da nb fi pl cs hu ro tr el ru uk he ar hi th vi id ja ko zh'.split(' ');
/** In those languages' spreadsheets, with what some of them read as infinite or as no number. */
const CONSTANTS = new Set(
  `true false verdadeiro falso verdadero vrai faux wahr falsch vero waar onwaar sant falskt sand falsk sann usann tosi
  epätosi prawda fałsz pravda nepravda igaz hamis doğru yanliş yanlış истина ложь inf infinity nan`.split(/\s+/),
);
/** These can stand in a time, a date or an amount. So can any single letter, as in 1e5 or R5. */
const PARTICLES = new Set('am pm st nd rd th er de of at utc gmt us kr zł kč ft lei rs rp rm fr tl руб грн'.split(' '));
/** Where a spreadsheet that splits at semicolons or tabs, as many do, would begin a cell that is a formula. */
const BEFORE_INNER_FORMULA = /(?<=[;\t\n])(?=[^\S\t\n]*(?:"[^\S\t\n]*)*[=+\-@＝＋－＠﹦﹢﹣﹫−])/g;

const wordsOf = (text: string): string[] => text.match(/[\p{L}\p{M}]+/gu) ?? [];

let calendarWords: Set<string> | undefined;

/** Currencies' codes, and every way to cut short the name of a month or a day. */
function isCalendarOrMoney(word: string): boolean {
  if (!calendarWords) {
    // These fall in every month, and on every day of the week.
    const days = Array.from({ length: 12 }, (_, month) => new Date(2001, month, 15));
    const names = LOCALES.flatMap((locale) => {
      const format = new Intl.DateTimeFormat(locale, { weekday: 'long', day: 'numeric', month: 'long' });
      const alone = new Intl.DateTimeFormat(locale, { month: 'short' });
      return days.flatMap((day) => wordsOf(`${format.format(day)} ${alone.format(day)}`.toLowerCase()));
    });
    calendarWords = new Set([
      ...names.flatMap((name) => Array.from(name, (_, at) => name.slice(0, at + 3))),
      ...Intl.supportedValuesOf('currency').map((code) => code.toLowerCase()),
    ]);
  }
  return calendarWords.has(word);
}

/** It errs on the side of the apostrophe, since each spreadsheet has rules of its own for each language. */
function isPlainlyText(text: string): boolean {
  const plain = text.normalize('NFKC').toLowerCase();
  // Some letters are invisible.
  if (!/^(?!\p{Default_Ignorable_Code_Point})[\p{L}\p{N}]/u.test(plain) || CONSTANTS.has(plain.trim())) return false;
  if (!/\p{N}/u.test(plain)) return true;
  if (/^0x[\da-f]+\s*$/.test(plain)) return false;
  return wordsOf(plain).some((word) => word.length > 1 && !PARTICLES.has(word) && !isCalendarOrMoney(word));
}

function asText(text: string): string {
  const shown = text.replace(/[^\n\t]+/g, printable).replace(BEFORE_INNER_FORMULA, "'");
  return shown === '' || isPlainlyText(shown) ? shown : `'${shown}`;
}

export function toCsv(rows: (string | number)[][]): string {
  return stringify(rows, {
    cast: { string: asText },
    quoted_string: true,
    // Without the mark, Excel reads UTF-8 as another encoding. Some programs trip on it, so ASCII goes without.
    bom: rows.some((row) => /\P{ASCII}/u.test(row.join())),
  });
}
