import { readFileSync } from 'node:fs';
import { nameFromBytes } from '../shared/file-names.js';

/**
 * Node reads each byte of an argument that is not UTF-8 as U+FFFD, which would make two files or two conversations one.
 * Here such bytes are written as in a path, so a path names its file and any other text is refused.
 */
export function exactArguments(): string[] {
  const given = process.argv.slice(2);
  if (process.platform !== 'linux' || !given.some((each) => each.includes('\ufffd'))) return given;
  const exact = readFileSync('/proc/self/cmdline', 'latin1').split('\0').slice(0, -1);
  return exact.slice(-given.length).map((each) => nameFromBytes(Buffer.from(each, 'latin1')));
}
