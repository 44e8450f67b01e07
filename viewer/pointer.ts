import { modifiersOf } from './chords.js';
import type { InputQueue } from './input-queue.js';
import type { Pointer } from './picture-socket.js';

/** Returns the function that sends the pointer's new state, with the modifier keys that the person holds. */
export function forwardPointer(queue: InputQueue): (pointer: Pointer) => void {
  let modifiers: number[] = [];
  let buttons = 0;
  for (const type of ['pointerdown', 'pointermove', 'wheel'] as const) {
    addEventListener(type, (event) => (modifiers = modifiersOf(event)), { capture: true, passive: true });
  }
  return (pointer) => {
    const moves = pointer.buttons === buttons;
    ({ buttons } = pointer);
    queue.add({ kind: 'pointer', pointer, modifiers, moves });
  };
}
