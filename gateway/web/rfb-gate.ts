// What a viewer may say to the screen, in the RFB protocol (RFC 6143). Only whole messages of known kinds pass.

const VERSION = 'RFB 003.008\n';
const NO_SECURITY = 1;
const SHARED = 1;
const LONGEST_MESSAGE_BYTES = 256 * 1024;
const SET_ENCODINGS = 2;
export const CLIENT_CUT_TEXT = 6;
/** This would change the length of a pointer message. */
const EXTENDED_MOUSE_BUTTONS = -316;

interface Kind {
  /** Its bytes before any part of variable length, and how long that part is. */
  head: number;
  tail?: (message: Buffer) => number;
  /** `look` only asks for the picture. `input` acts on the computer. `drop` is never passed on. */
  role: 'look' | 'input' | 'drop';
}

const KINDS = new Map<number, Kind>([
  [0, { role: 'look', head: 20 }], // SetPixelFormat
  [SET_ENCODINGS, { role: 'look', head: 4, tail: (message) => 4 * message.readUInt16BE(2) }],
  [3, { role: 'look', head: 10 }], // FramebufferUpdateRequest
  [4, { role: 'input', head: 8 }], // KeyEvent
  [5, { role: 'input', head: 6 }], // PointerEvent
  [CLIENT_CUT_TEXT, { role: 'input', head: 8, tail: (message) => Math.abs(message.readInt32BE(4)) }],
  [150, { role: 'look', head: 10 }], // EnableContinuousUpdates
  [248, { role: 'look', head: 9, tail: (message) => message.readUInt8(8) }], // ClientFence
  [251, { role: 'drop', head: 8, tail: (message) => 16 * message.readUInt8(6) }], // SetDesktopSize
  [255, { role: 'input', head: 12 }], // QEMU's extended key event
]);

/** The viewer's side of the handshake, which is the same for all: it cannot choose to shut other viewers out. */
export const HANDSHAKE = [Buffer.from(VERSION), Buffer.of(NO_SECURITY), Buffer.of(SHARED)];

interface Passed {
  data: Buffer;
  /** A person used a key or the pointer. */
  acted: boolean;
}

export class RfbGate {
  private unread: Buffer = Buffer.alloc(0);
  private step = 0;

  constructor(private readonly allowInput: boolean) {}

  /** Returns what may go on to the screen. Throws on anything that is not RFB, after which the connection must close. */
  push(data: Buffer): Passed {
    this.unread = Buffer.concat([this.unread, data]);
    const passed: Buffer[] = [];
    let acted = false;
    for (let next; (next = this.take());) {
      const { message, role } = next;
      if (role === 'look' || (role === 'input' && this.allowInput)) passed.push(message);
      // A viewer announces its clipboard as it connects, so that does not count as a person's input.
      acted ||= role === 'input' && this.allowInput && message[0] !== CLIENT_CUT_TEXT;
    }
    return { data: Buffer.concat(passed), acted };
  }

  private take(): { message: Buffer; role: Kind['role'] } | undefined {
    const expected = HANDSHAKE[this.step];
    if (expected) {
      const given = this.cut(expected.length);
      if (!given) return undefined;
      if (this.step++ < HANDSHAKE.length - 1 && !given.equals(expected)) throw new Error('not an RFB 3.8 handshake');
      return { message: expected, role: 'look' };
    }
    const type = this.unread[0];
    if (type === undefined) return undefined;
    const kind = KINDS.get(type);
    if (!kind) throw new Error(`unknown RFB message ${type}`);
    if (this.unread.length < kind.head) return undefined;
    const length = kind.head + (kind.tail?.(this.unread) ?? 0);
    if (length > LONGEST_MESSAGE_BYTES) throw new Error('RFB message too long');
    const message = this.cut(length);
    return message && { message: type === SET_ENCODINGS ? withPlainPointer(message) : message, role: kind.role };
  }

  private cut(length: number): Buffer | undefined {
    if (this.unread.length < length) return undefined;
    const message = this.unread.subarray(0, length);
    this.unread = this.unread.subarray(length);
    return message;
  }
}

function withPlainPointer(encodings: Buffer): Buffer {
  const RAW = 0;
  for (let at = 4; at < encodings.length; at += 4) {
    if (encodings.readInt32BE(at) === EXTENDED_MOUSE_BUTTONS) encodings.writeInt32BE(RAW, at);
  }
  return encodings;
}
