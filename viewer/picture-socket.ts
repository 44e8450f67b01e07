import { chordEvents, keyEvent, POINTER_EVENT, pointerEvent } from '../shared/rfb.js';
import type { TextInput, TextOutcome } from '../shared/viewer-status.js';

export interface Pointer {
  x: number;
  y: number;
  /** A bit for each button that is down. */
  buttons: number;
}

/** The connection on which noVNC gets the picture. It sends no input itself: its pointer goes to `onPointer`. */
export class PictureSocket {
  readonly forNoVnc: WebSocket;
  private readonly send: WebSocket['send'];
  private onOutcome?: (outcome: TextOutcome) => void;
  private modifiers: number[] = [];

  constructor(url: string, onPointer: (pointer: Pointer) => void) {
    const socket = (this.forNoVnc = new WebSocket(url));
    this.send = socket.send.bind(socket);
    // noVNC sends each message by itself.
    socket.send = (sent) => {
      const data = sent as Uint8Array<ArrayBuffer>;
      if (data[0] !== POINTER_EVENT) return this.send(data);
      const message = new DataView(data.buffer, data.byteOffset);
      onPointer({ buttons: message.getUint8(1), x: message.getUint16(2), y: message.getUint16(4) });
    };
    socket.addEventListener('message', (event) => {
      if (typeof event.data !== 'string') return;
      event.stopImmediatePropagation();
      this.onOutcome?.(event.data as TextOutcome);
    });
    socket.addEventListener('close', () => this.onOutcome?.('failed'));
  }

  get open(): boolean {
    return this.forNoVnc.readyState === WebSocket.OPEN;
  }

  press(keysyms: number[]): void {
    this.send(Uint8Array.from([...this.hold([]), ...chordEvents(keysyms)]));
  }

  /** The modifiers are down for as long as a button is. */
  point({ x, y, buttons }: Pointer, modifiers: number[]): void {
    const event = pointerEvent(x, y, buttons);
    this.send(Uint8Array.from(buttons ? [...this.hold(modifiers), ...event] : [...event, ...this.hold([])]));
  }

  enter(input: TextInput): Promise<TextOutcome> {
    this.press([]);
    this.send(JSON.stringify(input));
    return new Promise((resolve) => (this.onOutcome = resolve));
  }

  private hold(wanted: number[]): number[] {
    const before = this.modifiers;
    this.modifiers = wanted;
    return [
      ...before.flatMap((keysym) => (wanted.includes(keysym) ? [] : keyEvent(keysym, false))),
      ...wanted.flatMap((keysym) => (before.includes(keysym) ? [] : keyEvent(keysym, true))),
    ];
  }
}
