const ESC = '\x1b';
const END = `(?:\x07|${ESC}\\\\)`;
const QUERIES = new RegExp(
  [
    `${ESC}\\[(?:[?>=]?[\\d;]*(?:[nc]|\\$p)|>\\d*q|\\?u|\\?\\d+m|1[3-9]t|2[01]t)`, // cursor, device, modes, size
    `${ESC}\\][\\w;]*;\\?${END}`, // colours, clipboard
    `${ESC}P[+$]q[^${ESC}]*${END}`, // capabilities
  ].join('|'),
  'g',
);

/** A terminal would answer the questions that a program asked long ago, and so type into whatever runs now. */
export function withoutQueries(scrollback: Buffer): Buffer {
  return Buffer.from(scrollback.toString('latin1').replace(QUERIES, ''), 'latin1');
}
