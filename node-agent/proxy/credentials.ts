// Puts credentials into a request's headers, and takes them out of what comes back. Pure.
import type { HeldCredential } from '../../shared/node-protocol.js';

/** This many of a value's first bytes may pass while it is still unknown whether the rest follows. */
export const UNHELD_BYTES = 3;
const MASK = '*';

/** A header's value, with the real values in place of their stand-ins. `name` is in lower case. */
export function substitute(name: string, text: string, credentials: HeldCredential[]): string {
  const own = credentials.filter(({ header }) => header === name);
  const replace = (within: string): string =>
    own.reduce((result, { standIn, value }) => result.replaceAll(standIn, () => value), within);
  const [, scheme, encoded] = (name === 'authorization' && /^(basic +)([\w+/=-]+)$/i.exec(text)) || [];
  if (!scheme || !encoded) return replace(text);
  const pair = Buffer.from(encoded, 'base64').toString('latin1');
  return replace(pair) === pair ? replace(text) : scheme + Buffer.from(replace(pair), 'latin1').toString('base64');
}

/** The value as a server may echo it: as it is, in JSON, in a URL, and at each of the three offsets within Basic. */
export function formsOf(value: string): string[] {
  const inBasic = [0, 1, 2].map((offset) => {
    const encoded = Buffer.from(' '.repeat(offset) + value, 'latin1').toString('base64');
    // Without the characters that also depend on what is around it.
    return encoded.slice(Math.ceil((offset * 4) / 3), Math.floor(((offset + value.length) * 4) / 3));
  });
  const inJson = JSON.stringify(value).slice(1, -1);
  return [...new Set([value, inJson, inJson.replaceAll('/', '\\/'), encodeURIComponent(value), ...inBasic])];
}

/**
 * Overwrites values in a stream of bytes, and keeps its length, so that Content-Length and WebSocket frames stay true. It
 * holds back nothing but an ending that looks like the start of a value.
 */
export class Mask {
  private readonly forms: Buffer[];
  /** The end of the stream so far, as it came, if that could be the start of a value. */
  private recent = Buffer.alloc(0);
  /** The end of that which has not been passed on, with any other value in it already masked. */
  private held = Buffer.alloc(0);

  constructor(values: string[]) {
    this.forms = values.flatMap(formsOf).map((form) => Buffer.from(form, 'latin1'));
  }

  /** For what is whole, such as a header. */
  text(text: string): string {
    const bytes = Buffer.from(text, 'latin1');
    return this.masked(bytes).toString('latin1');
  }

  /** Returns what may be passed on now. */
  push(data: Buffer): Buffer {
    const { recent, held } = this;
    const bytes = recent.length > 0 ? Buffer.concat([recent, data]) : data;
    const passed = recent.length - held.length;
    const masked = this.masked(bytes, held, passed);
    const started = Math.max(0, ...this.forms.map((form) => startOf(form, bytes)));
    const end = Math.max(passed, bytes.length - (started > UNHELD_BYTES ? started : 0));
    this.recent = Buffer.from(bytes.subarray(bytes.length - started));
    this.held = Buffer.from(masked.subarray(end));
    return masked.subarray(passed, end);
  }

  /** Returns the rest, at the stream's true end. */
  end(): Buffer {
    return this.held;
  }

  private masked(bytes: Buffer, earlier?: Buffer, earlierAt = 0): Buffer {
    let copy: Buffer | undefined;
    if (earlier?.length) earlier.copy((copy = Buffer.from(bytes)), earlierAt);
    for (const form of this.forms)
      for (let at = bytes.indexOf(form); at >= 0; at = bytes.indexOf(form, at + 1))
        (copy ??= Buffer.from(bytes)).fill(MASK, at, at + form.length);
    return copy ?? bytes;
  }
}

/** How much of the form's start, short of all of it, the bytes end with. */
function startOf(form: Buffer, bytes: Buffer): number {
  for (let at = Math.max(0, bytes.length - form.length + 1); at < bytes.length; at++)
    if (bytes[at] === form[0] && form.compare(bytes, at, bytes.length, 0, bytes.length - at) === 0)
      return bytes.length - at;
  return 0;
}
