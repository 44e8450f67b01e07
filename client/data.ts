import { CHUNK_BYTES } from '../shared/limits.js';
import { check, is, type Kind, kind } from './checks.js';

/** Text is sent as UTF-8. A stream, such as `fs.createReadStream(path)`, is read as it is sent. */
export type Data = string | Uint8Array | AsyncIterable<string | Uint8Array>;

export const isData: Kind = kind(
  'a string, bytes, or a stream of those',
  (value) => isWhole(value as Data) || Symbol.asyncIterator in Object(value),
);

export function isWhole(data: Data): data is string | Uint8Array {
  return typeof data === 'string' || data instanceof Uint8Array;
}

/** In pieces that fit a message. */
export async function* chunksOf(data: Data): AsyncGenerator<Uint8Array> {
  // The first half of a character, whose second may begin the next piece.
  let half = '';
  for await (const piece of isWhole(data) ? [data] : data) {
    check('Each piece of a stream', piece, is.stringOrBytes);
    const text = typeof piece === 'string' ? half + piece : half;
    half = typeof piece === 'string' && /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : '';
    yield* cut(Buffer.from(text.slice(0, text.length - half.length)));
    if (typeof piece !== 'string') yield* cut(piece);
  }
  yield* cut(Buffer.from(half));
}

function* cut(bytes: Uint8Array): Generator<Uint8Array> {
  for (let at = 0; at < bytes.length; at += CHUNK_BYTES) yield bytes.subarray(at, at + CHUNK_BYTES);
}
