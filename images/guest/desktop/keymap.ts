// xdotool types a letter that no key has by remapping one for an instant, which a busy browser misreads.
// So such letters get keys that stay theirs.

/** Those to which the usual layout gives no meaning. */
const SPARE_KEYS = [120, 149, 154, 168, 178, 183, 184, 217, 219, 222, 230, 248];

const hasKey = (letter: string): boolean => letter >= ' ' && letter <= '~';

/** Cuts a text into stretches for which the spare keys suffice. Each comes with its layout, as xkbcomp reads one. */
export function* stretchesOf(text: string): Generator<{ stretch: string; layout: string }> {
  let [stretch, letters] = ['', new Set<string>()];
  for (const letter of text) {
    if (!hasKey(letter) && !letters.has(letter) && letters.size === SPARE_KEYS.length) {
      yield { stretch, layout: layoutWith(letters) };
      [stretch, letters] = ['', new Set()];
    }
    if (!hasKey(letter)) letters.add(letter);
    stretch += letter;
  }
  yield { stretch, layout: layoutWith(letters) };
}

function layoutWith(letters: Set<string>): string {
  const keys = [...letters].map((letter, at) => {
    const symbol = `U${letter.codePointAt(0)?.toString(16).padStart(4, '0')}`;
    return `key <I${SPARE_KEYS[at]}> { type = "ONE_LEVEL", repeat = no, [ ${symbol} ] };`;
  });
  return `xkb_keymap {
    xkb_keycodes { include "evdev+aliases(qwerty)" };
    xkb_types { include "complete" };
    xkb_compat { include "complete" };
    xkb_symbols { include "pc+us+inet(evdev)" ${keys.join(' ')} };
  };`;
}
