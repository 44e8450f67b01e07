const HEAD = 4000;
const TAIL = 12_000;

/** Keeps output short enough for a model. The end of a log says most, so more of that is kept. */
export class Trimmed {
  private head = '';
  private tail = '';
  private length = 0;

  readonly add = (text: string): this => {
    const room = HEAD - this.head.length;
    this.head += text.slice(0, room);
    this.tail = (this.tail + text.slice(room)).slice(-TAIL);
    this.length += text.length;
    return this;
  };

  get text(): string {
    const leftOut = this.length - HEAD - TAIL;
    if (leftOut <= 0) return this.head + this.tail;
    // A cut may have halved a character.
    return Buffer.from(`${this.head}\n[… ${leftOut} characters left out …]\n${this.tail}`).toString();
  }
}

export const trim = (text: string): string => new Trimmed().add(text).text;
