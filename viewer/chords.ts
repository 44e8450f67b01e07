// Which keys to press on the screen, which runs Linux, for a key of the person's own layout and system.
import { KEYSYMS } from '../shared/rfb.js';

export type Modifiers = Pick<KeyboardEvent, 'ctrlKey' | 'metaKey' | 'altKey' | 'shiftKey'>;
export type Stroke = Modifiers & Pick<KeyboardEvent, 'key' | 'code'> & { altGraph: boolean };

const { control, shift, alt } = KEYSYMS;
const NAMED = {
  ...{ Backspace: 0xff08, Tab: 0xff09, Enter: 0xff0d, Escape: 0xff1b, Home: 0xff50, ArrowLeft: 0xff51 },
  ...{ ArrowUp: 0xff52, ArrowRight: 0xff53, ArrowDown: 0xff54, PageUp: 0xff55, PageDown: 0xff56, End: 0xff57 },
  ...{ Insert: KEYSYMS.insert, ContextMenu: 0xff67, Delete: 0xffff },
};
const F1 = 0xffbe;
const KEYS = new Map([
  ...Object.entries(NAMED),
  ...Array.from({ length: 12 }, (_, at) => [`F${at + 1}`, F1 + at] as const),
]);

/** The shortcuts with Cmd that are not the same with Ctrl. */
const WITH_COMMAND = new Map([
  ['ArrowLeft', [[NAMED.Home]]],
  ['ArrowRight', [[NAMED.End]]],
  ['ArrowUp', [[control, NAMED.Home]]],
  ['ArrowDown', [[control, NAMED.End]]],
  ['Backspace', [[shift, NAMED.Home], [NAMED.Backspace]]],
  ['[', [[alt, NAMED.ArrowLeft]]],
  [']', [[alt, NAMED.ArrowRight]]],
]);
/** With Option these go by words, as they do with Ctrl on Linux, where Alt+Left would leave the page. */
const BY_WORDS = ['ArrowLeft', 'ArrowRight', 'Backspace', 'Delete'];

export const isAscii = (text: string): boolean => /^[ -~]+$/.test(text);

export function modifiersOf({ ctrlKey, metaKey, altKey, shiftKey }: Modifiers): number[] {
  return [ctrlKey || metaKey ? [control] : [], altKey ? [alt] : [], shiftKey ? [shift] : []].flat();
}

/** The key's name, or in a shortcut its Latin letter, which neither Caps Lock nor the layout changes. */
export function shortcutKey({ key, code }: Stroke): string {
  if (isAscii(key)) return key.length === 1 ? key.toLowerCase() : key;
  return /^(?:Key|Digit)(.)$/.exec(code)?.[1]?.toLowerCase() ?? key;
}

/** None for a key that only modifies others or locks, and none for a letter beyond ASCII, which goes as text. */
export function chordsFor(stroke: Stroke, mac: boolean): number[][] {
  const { key, ctrlKey, metaKey, altKey, shiftKey, altGraph } = stroke;
  const shifted = shiftKey ? [shift] : [];
  const command = metaKey && WITH_COMMAND.get(key);
  if (command) return command.map((chord) => [...new Set([...shifted, ...chord])]);

  const named = KEYS.get(key);
  if (named && mac && altKey && BY_WORDS.includes(key)) return [[control, ...shifted, named]];
  if (named) return [[...modifiersOf(stroke), named]];

  // Option and AltGr choose a character. Windows takes Ctrl+Alt for AltGr.
  const chosen = mac ? altKey && !ctrlKey && !metaKey : altGraph || (ctrlKey && altKey && !/^[a-z\d]$/i.test(key));
  const plain = chosen || !(ctrlKey || metaKey || altKey);
  const letter = plain ? key : shortcutKey(stroke);
  if (letter.length !== 1 || !isAscii(letter)) return [];
  if (plain) return [[...shifted, letter.charCodeAt(0)]];
  return [[...modifiersOf(stroke), (shiftKey ? letter.toUpperCase() : letter).charCodeAt(0)]];
}
