import { LIMITS } from '../shared/limits.js';

/** Enough of a log's start to find its place in what came before. */
const SOUGHT_CHARACTERS = 1024;

/**
 * Picks out what is new in a build's log. Each stream starts with the log so far and gives no offset, so a repeat is
 * known by its text. The coordinator may have dropped the start of a long log, or run the script again.
 */
export class BuildLog {
  private buildId = '';
  /** The end of what has been passed on. */
  private passed = '';
  /** What this stream has yet to repeat. Undefined until it has sent some text. */
  private expected?: string;

  /** A new stream begins. */
  rewind(): void {
    this.expected = undefined;
  }

  /** The part of the text that has not been passed on before. */
  take(buildId: string, text: string): string {
    if (buildId !== this.buildId) [this.buildId, this.passed, this.expected] = [buildId, '', ''];
    if (!text) return '';
    const expected = this.expected ?? this.passedFrom(text);
    const repeats = expected.startsWith(text) || text.startsWith(expected);
    this.expected = repeats ? expected.slice(text.length) : '';
    const fresh = repeats ? text.slice(expected.length) : text;
    this.passed = (repeats ? this.passed : this.passed.slice(0, -expected.length)) + fresh;
    const { logCharacters } = LIMITS.setup;
    if (this.passed.length > 4 * logCharacters) this.passed = this.passed.slice(-2 * logCharacters);
    return fresh;
  }

  private passedFrom(text: string): string {
    if (text.startsWith(this.passed)) return this.passed;
    const at = this.passed.indexOf(text.slice(0, SOUGHT_CHARACTERS));
    if (at >= 0) return this.passed.slice(at);
    // None of it is known, so what came before is of no use to a later stream.
    return (this.passed = '');
  }
}
