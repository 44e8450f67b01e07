import { KEYSYMS } from '../shared/rfb.js';
import { chordsFor, isAscii, shortcutKey, type Stroke } from './chords.js';
import type { InputQueue } from './input-queue.js';

/** The screen's clipboard is never sent out, so a copy there leaves this mark on the person's own. */
const COPIED_ON_SCREEN = 'application/x-casulo-screen';
const MAC = /^(Mac|iP)/.test(navigator.platform);
/** The `keyCode` of a key that an input method has taken, which Safari marks in no other way. */
const TAKEN_BY_INPUT_METHOD = 229;

/**
 * Sends a person's typing. Each key is pressed and let go at once, with its modifiers, so none can stay down. Accents
 * and composed text gather in a hidden field and go as text: the screen would map a key for a new letter so late that
 * the browser misses it.
 */
export function forwardKeyboard(field: HTMLTextAreaElement, queue: InputQueue): void {
  const active = (): boolean => !field.disabled && !queue.problem;
  const flush = (): void => {
    const text = field.value;
    field.value = '';
    if (text) typeText(queue, text);
  };

  addEventListener('keydown', (event) => {
    if (!active()) return;
    field.focus({ preventScroll: true });
    if (event.isComposing || event.keyCode === TAKEN_BY_INPUT_METHOD) return;
    const { key, code, ctrlKey, metaKey, altKey, shiftKey } = event;
    const stroke = { key, code, ctrlKey, metaKey, altKey, shiftKey, altGraph: event.getModifierState('AltGraph') };
    if (isShortcut(stroke, 'v') || (shiftKey && key === 'Insert')) return;
    const chords = chordsFor(stroke, MAC);
    for (const keysyms of chords) queue.add({ kind: 'chord', keysyms });
    const copies = !shiftKey && (isShortcut(stroke, 'c') || isShortcut(stroke, 'x'));
    if (chords.length > 0 && !copies) event.preventDefault();
  });
  field.addEventListener('input', (event) => event.isComposing || flush());
  field.addEventListener('compositionend', flush);
  // Leaving the field ends a composition, whose text must go ahead of the click.
  addEventListener('pointerdown', () => field.value && field.blur(), { capture: true });
  addEventListener('pointerup', () => active() && field.focus({ preventScroll: true }), { capture: true });

  for (const type of ['copy', 'cut'] as const) {
    field.addEventListener(type, (event) => {
      event.preventDefault();
      event.clipboardData?.setData(COPIED_ON_SCREEN, 'yes');
    });
  }
  document.addEventListener('paste', (event) => {
    if (!active() || !event.clipboardData) return;
    event.preventDefault();
    const { types } = event.clipboardData;
    const text = event.clipboardData.getData('text/plain');
    if (text) queue.add({ kind: 'paste', text });
    else if (types.length > 0 && !types.includes(COPIED_ON_SCREEN)) queue.fail({ phrase: 'onlyText' });
    else queue.add({ kind: 'chord', keysyms: [KEYSYMS.control, 'v'.charCodeAt(0)] });
  });
}

/** Typing would press a tab or a newline as a key, and a long text would be slow. */
export const canBeTyped = (text: string): boolean => /^\P{Cc}{1,1000}$/u.test(text);

export function typeText(queue: InputQueue, text: string): void {
  if (!canBeTyped(text)) queue.add({ kind: 'paste', text });
  else if (!isAscii(text)) queue.add({ kind: 'type', text });
  else for (const letter of text) queue.add({ kind: 'chord', keysyms: [letter.charCodeAt(0)] });
}

function isShortcut(stroke: Stroke, letter: string): boolean {
  return (stroke.ctrlKey || stroke.metaKey) && !stroke.altKey && !stroke.altGraph && shortcutKey(stroke) === letter;
}
