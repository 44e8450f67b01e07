import fc from 'fast-check';
import { expect, test } from 'vitest';
import { KEYSYMS } from '../shared/rfb.js';
import { chordsFor } from '../viewer/chords.js';

const { control, shift, alt } = KEYSYMS;
const [HOME, LEFT, BACKSPACE] = [0xff50, 0xff51, 0xff08];
const of = (letter) => letter.charCodeAt(0);
const stroke = (key, code, ...down) => ({ key, code, ...Object.fromEntries(down.map((name) => [name, true])) });

test('a printable key gives its own character, whichever key of whichever layout makes it', () => {
  const codes = fc.constantFrom('KeyQ', 'Digit7', 'Numpad1', 'Slash', '');
  fc.assert(
    fc.property(fc.integer({ min: 32, max: 126 }), codes, fc.boolean(), (symbol, code, mac) => {
      const key = String.fromCharCode(symbol);
      expect(chordsFor(stroke(key, code), mac)).toEqual([[symbol]]);
      const thirdLevel = mac ? ['altKey'] : ['ctrlKey', 'altKey', 'altGraph'];
      expect(chordsFor(stroke(key, code, ...thirdLevel), mac)).toEqual([[symbol]]);
    }),
  );
});

test.each([
  ['Ctrl+A under Caps Lock', stroke('A', 'KeyA', 'ctrlKey'), false, [[control, of('a')]]],
  ['Ctrl+A on a French keyboard', stroke('a', 'KeyQ', 'ctrlKey'), false, [[control, of('a')]]],
  ['Ctrl+Alt for AltGr', stroke('@', 'KeyQ', 'ctrlKey', 'altKey'), false, [[of('@')]]],
  ['Alt+Left', stroke('ArrowLeft', 'ArrowLeft', 'altKey'), false, [[alt, LEFT]]],
  ['Option+Left', stroke('ArrowLeft', 'ArrowLeft', 'altKey'), true, [[control, LEFT]]],
  ['Cmd+Shift+Z', stroke('z', 'KeyZ', 'metaKey', 'shiftKey'), true, [[control, shift, of('Z')]]],
  ['Cmd+Shift+Left', stroke('ArrowLeft', 'ArrowLeft', 'metaKey', 'shiftKey'), true, [[shift, HOME]]],
  ['Cmd+Backspace', stroke('Backspace', 'Backspace', 'metaKey'), true, [[shift, HOME], [BACKSPACE]]],
  ['Alt alone, which would open the menu', stroke('Alt', 'AltLeft', 'altKey'), false, []],
  ['Caps Lock', stroke('CapsLock', 'CapsLock'), false, []],
  ['a dead key', stroke('Dead', 'KeyE', 'altKey'), true, []],
  ['a letter beyond ASCII', stroke('ç', 'Semicolon'), false, []],
])('%s', (_, pressed, mac, chords) => {
  expect(chordsFor(pressed, mac)).toEqual(chords);
});
