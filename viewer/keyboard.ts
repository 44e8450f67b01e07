export interface KeyTarget {
  /** Presses or releases a key on the screen. */
  key(type: 'keydown' | 'keyup', init: KeyboardEventInit): void;
  /** Resolves once the text has been typed. */
  text(text: string): Promise<void>;
}

/**
 * Sends a person's typing, in order, from a hidden field. Plain keys go as keys. Accents, composed text and pastes go
 * as text: the screen would map a key for a new letter so late that the browser misses it.
 */
export function forwardKeyboard(field: HTMLTextAreaElement, target: KeyTarget): void {
  let sent: Promise<void> = Promise.resolve();
  const held = new Map<string, KeyboardEventInit>();
  const release = (code: string): void => {
    const init = held.get(code);
    if (init) sent = sent.then(() => target.key('keyup', init));
    held.delete(code);
  };
  const releaseAll = (): void => [...held.keys()].forEach(release);
  const flush = (): void => {
    const text = field.value;
    field.value = '';
    if (!text) return;
    // With Ctrl still down from a paste, the text would be read as shortcuts.
    releaseAll();
    sent = sent.then(() => target.text(text));
  };

  field.addEventListener('keydown', (event) => {
    if (makesText(event)) return;
    event.preventDefault();
    const { key, code, location } = event;
    const init = {
      key,
      code,
      location,
      modifierCapsLock: event.getModifierState('CapsLock'),
      modifierNumLock: event.getModifierState('NumLock'),
    };
    held.set(code, init);
    sent = sent.then(() => target.key('keydown', init));
  });
  field.addEventListener('keyup', ({ code }) => release(code));
  field.addEventListener('blur', releaseAll);
  field.addEventListener('input', (event) => event.isComposing || flush());
  field.addEventListener('compositionend', flush);
}

function makesText({ key, isComposing, ctrlKey, metaKey }: KeyboardEvent): boolean {
  if (isComposing || ['Dead', 'Process', 'Unidentified'].includes(key)) return true;
  return /^[^ -~]$/u.test(key) || ((ctrlKey || metaKey) && key.toLowerCase() === 'v');
}
