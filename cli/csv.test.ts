import fc from 'fast-check';
import { expect, test } from 'vitest';
import { toCsv } from './csv.js';

const cellOf = (text) => /^\ufeff?"(.*)"\n$/s.exec(toCsv([[text]]))[1].replaceAll('""', '"');

test.each([
  ...['=1+1', '+1+1', '-1+1', '@SUM(A1)', '  =1+1', '\u00a0=1', '\u3000=1', '\ufeff=1', '\u3164=1'],
  ...['＝1+1', '＋1', '－1', '＠A1', '\tname', "'quoted", '#N/A', '"=1+1"', "|cmd|'/c calc'!A0"],
  ...['007', '1e5', '12345678901234567890', '0x1F', '１２', '٣', '1,5', '(5)', '50%', '$5', '1 1/2', '.5'],
  ...['R$ 5', 'USD 5', '5 kr', 'TRUE', 'false ', 'Verdadeiro', 'WAHR', 'YANLIŞ', 'NaN'],
  ...['1-2', '2027-01', '2027-01-31T14:00:00Z', '12:30', '9 am', 'SEPT2', 'MARCH1', 'dec-1', 'Mon Jan 4 2027'],
  ...['3rd May', '1 de março', '1. Okt', '5 января', '2027年1月31日'],
])('%j gets an apostrophe', (text) => expect(cellOf(text)).toBe(`'${text}`));

test.each(['', 'acme', 'chat-42', '2cpu-4gb', 'label:plan', 'May', 'São Paulo', 'a,b "c"', 'a=b', 'one\ntwo', '東京'])(
  '%j stays as it is',
  (text) => expect(cellOf(text)).toBe(text),
);

test('nothing in it is obeyed by a terminal', () => {
  expect(['\r=1+1', 'red\x1b[31m'].map(cellOf)).toEqual(["'\\u000d=1+1", 'red\\u001b[31m']);
});

test('no cell is a formula, whichever separator the spreadsheet splits at', () => {
  const text = fc.string({ unit: fc.constantFrom(...'a1=+-@＝;\t\r\n "\'\u00a0'), maxLength: 8 });
  fc.assert(
    fc.property(text, (label) => {
      for (const cell of toCsv([['acme', label]]).split(/[,;\t\r\n]/)) expect(cell).not.toMatch(/^[\s"]*[=+\-@＝]/);
    }),
    { numRuns: 2000 },
  );
});

test('numbers stay numbers, and only what is not ASCII gets the mark of UTF-8', () => {
  expect(
    toCsv([
      ['agent', 'turns'],
      ['coder', 1.5],
    ]),
  ).toBe('"agent","turns"\n"coder",1.5\n');
  expect(toCsv([['olá']])).toBe('\ufeff"olá"\n');
});
