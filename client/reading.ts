// Reads a file's bytes, from a computer or from a checkpoint.
import { check, checkOptions, is, kind } from './checks.js';
import { Patience, retrying } from './retry.js';

export interface Range {
  offset?: number;
  /** At most this many bytes. */
  length?: number;
}

/** Starts one attempt. */
export type Read = (range: Range) => AsyncIterable<{ data: Uint8Array }>;

const RANGE = { offset: is.wholeNumber, length: is.wholeNumber };
const encoding = kind("one that Buffer knows, such as 'utf8'", (name) => Buffer.isEncoding(name as string));

export async function readWhole(
  call: string,
  how: BufferEncoding | Range,
  retryForMs: number,
  read: Read,
): Promise<Buffer | string> {
  if (typeof how === 'string') check('encoding', how, encoding);
  else checkOptions(call, how ?? {}, RANGE);
  const whole = await retrying(retryForMs, async () => {
    const chunks: Uint8Array[] = [];
    for await (const { data } of read(typeof how === 'string' ? {} : how)) chunks.push(data);
    return Buffer.concat(chunks);
  });
  return typeof how === 'string' ? whole.toString(how) : whole;
}

/** It is retried only until its first bytes have arrived, since the file may change. */
export async function* readStream(
  call: string,
  range: Range,
  retryForMs: number,
  read: Read,
): AsyncGenerator<Uint8Array> {
  checkOptions(call, range, RANGE);
  const patience = new Patience(retryForMs);
  for (let begun = false; ;) {
    try {
      for await (const { data } of read(range)) {
        begun = true;
        yield data;
      }
      return;
    } catch (error) {
      if (begun) throw error;
      await patience.after(error);
    }
  }
}
