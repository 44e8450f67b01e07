const HEAD = 4000;
const TAIL = 12_000;

/** Short enough for a model. The end of a log says most, so more of that is kept. */
export function trim(text: string): string {
  if (text.length <= HEAD + TAIL) return text;
  const kept = `${text.slice(0, HEAD)}\n[… ${text.length - HEAD - TAIL} characters left out …]\n${text.slice(-TAIL)}`;
  // A cut may have halved a character.
  return Buffer.from(kept).toString();
}
