import { LIMITS } from '../../shared/limits.js';

const MASK = '***';
const END_CHARACTERS = 1000;

/** The latest of what a set-up script has printed, with the values of secrets masked. */
export class BuildLog {
  /** How much of the script's output it has been given, so that a replay is not added twice. */
  bytes = 0;
  private text = '';
  /** Longest first, since one may hold another. */
  private secrets: string[] = [];
  private droppedCharacters = 0;
  /** Held back, since it may be the start of a secret. */
  private readonly unsure = { stdout: '', stderr: '' };
  private readonly decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };

  /** `length` is that of the whole log, of which `stored` is the end. */
  constructor(stored = '', length = stored.length) {
    this.text = stored;
    this.droppedCharacters = length - stored.length;
  }

  /** Counts all the characters so far. */
  get length(): number {
    return this.droppedCharacters + this.text.length;
  }

  /** What is left of the text from this position on. */
  from(position: number): string {
    return whole(this.text.slice(Math.max(0, position - this.droppedCharacters)));
  }

  /** Short enough for an error's message. */
  get end(): string {
    return this.from(this.length - END_CHARACTERS).trim();
  }

  /** `offset`: where these bytes are in the script's output. */
  add(stream: 'stdout' | 'stderr', data: Uint8Array, offset: number, secrets: string[]): void {
    const fresh = data.subarray(Math.max(0, this.bytes - offset));
    this.bytes = Math.max(this.bytes, offset + data.length);
    this.secrets = secrets
      .filter((value) => Buffer.byteLength(value) >= LIMITS.setup.leastSecretBytes)
      .sort((a, b) => b.length - a.length);
    const text = this.unsure[stream] + this.decoders[stream].decode(fresh, { stream: true });
    let sure = Math.min(text.length, ...this.secrets.map((value) => possibleStart(text, value)));
    // A whole secret may overlap the start of another.
    for (const value of this.secrets) {
      const at = text.indexOf(value, sure - value.length + 1);
      if (at >= 0 && at < sure) sure = at;
    }
    this.unsure[stream] = text.slice(sure);
    this.append(text.slice(0, sure));
  }

  /** Call it once the script has ended. */
  close(): void {
    for (const stream of ['stdout', 'stderr'] as const) {
      this.append(this.unsure[stream]);
      this.unsure[stream] = '';
    }
  }

  private append(text: string): void {
    const masked = this.secrets.reduce((rest, value) => rest.replaceAll(value, MASK), text);
    const all = this.text + masked.replaceAll('\0', '\ufffd');
    this.text = all.slice(-LIMITS.setup.logCharacters);
    this.droppedCharacters += all.length - this.text.length;
  }
}

/** Where the text ends with the beginning of the value, or else its length. */
function possibleStart(text: string, value: string): number {
  const first = value.charAt(0);
  let at = text.indexOf(first, text.length - value.length + 1);
  while (at >= 0 && !value.startsWith(text.slice(at))) at = text.indexOf(first, at + 1);
  return at < 0 ? text.length : at;
}

/** A cut may fall within a surrogate pair. */
const whole = (text: string): string => text.replace(/^[\udc00-\udfff]/, '');
