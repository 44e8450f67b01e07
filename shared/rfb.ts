// Messages to the screen in the RFB protocol (RFC 6143), for the viewer page and the coordinator.

const KEY_EVENT = 4;
export const POINTER_EVENT = 5;

/** X's numbers for keys. That of a printable ASCII character is its own code. */
export const KEYSYMS = { shift: 0xffe1, control: 0xffe3, alt: 0xffe9, insert: 0xff63 } as const;

/** The screen finds the key that gives this symbol, whatever its layout and Caps Lock. */
export function keyEvent(keysym: number, down: boolean): number[] {
  return [KEY_EVENT, Number(down), 0, 0, ...twoBytes(keysym >> 16), ...twoBytes(keysym)];
}

/** Presses the keys in order, and lets go of them in reverse. */
export function chordEvents(keysyms: number[]): number[] {
  return [
    ...keysyms.flatMap((keysym) => keyEvent(keysym, true)),
    ...keysyms.toReversed().flatMap((keysym) => keyEvent(keysym, false)),
  ];
}

export function pointerEvent(x: number, y: number, buttons: number): number[] {
  return [POINTER_EVENT, buttons, ...twoBytes(x), ...twoBytes(y)];
}

function twoBytes(value: number): number[] {
  return [(value >> 8) & 0xff, value & 0xff];
}
