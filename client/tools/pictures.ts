import { MIB } from '../../shared/units.js';

/** 5 MiB in base64. A model refuses a larger one, and with it every later message of the conversation. */
export const LARGEST_PICTURE_BYTES = 3.75 * MIB;

/** The kinds that models take, by their first bytes read as Latin-1. */
const SIGNATURES: [string, RegExp][] = [
  ['image/png', /^\x89PNG\r\n/],
  ['image/jpeg', /^\xff\xd8\xff/],
  ['image/gif', /^GIF8[79]a/],
  ['image/webp', /^RIFF.{4}WEBP/s],
];

export function pictureType(bytes: Buffer): string | undefined {
  const start = bytes.toString('latin1', 0, 12);
  return SIGNATURES.find(([, signature]) => signature.test(start))?.[0];
}
