import { CHUNK_BYTES } from '../shared/limits.js';

/** Text is sent as UTF-8. A stream, such as `fs.createReadStream(path)`, is read as it is sent. */
export type Data = string | Uint8Array | AsyncIterable<string | Uint8Array>;

export function isWhole(data: Data): data is string | Uint8Array {
  return typeof data === 'string' || data instanceof Uint8Array;
}

/** In pieces that fit a message. */
export async function* chunksOf(data: Data): AsyncGenerator<Uint8Array> {
  for await (const piece of isWhole(data) ? [data] : data) {
    const bytes = typeof piece === 'string' ? Buffer.from(piece) : piece;
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) yield bytes.subarray(at, at + CHUNK_BYTES);
  }
}
