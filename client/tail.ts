const KEPT_CHARACTERS = 8 * 1024 * 1024;

/** The end of a stream of text, in bounded memory. */
export class Tail {
  private kept = '';
  private characters = 0;

  add(text: string): void {
    this.characters += text.length;
    this.kept += text;
    if (this.kept.length > 2 * KEPT_CHARACTERS) this.kept = this.text;
  }

  get text(): string {
    return this.truncated ? this.kept.slice(-KEPT_CHARACTERS).replace(/^[\udc00-\udfff]/, '') : this.kept;
  }

  get truncated(): boolean {
    return this.characters > KEPT_CHARACTERS;
  }
}
