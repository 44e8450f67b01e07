// A paste, by RFB's extended clipboard. The text is only offered at first, so that the screen's request for it shows
// that a program has taken the paste, and that the next key or click cannot overtake it.
import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { deflate } from 'node:zlib';
import { chordEvents, KEYSYMS } from '../../shared/rfb.js';
import type { TextOutcome } from '../../shared/viewer-status.js';
import { CLIENT_CUT_TEXT, HANDSHAKE } from './rfb-gate.js';

/** A field that blocks pastes never asks for the text, and neither does a page with no field in focus. */
const TAKE_MS = 5000;
/** After this, Chromium gives up on the clipboard, or asks for it again in Latin-1. */
const CHROMIUM_WAITS_MS = 1000;
/** On Ctrl+V, Chromium reads the clipboard at once for itself, long before a busy page does. Terminals take these too. */
const PASTE_KEYS = [KEYSYMS.shift, KEYSYMS.insert];
const LONGEST_FIELD_BYTES = 4096;

/** SetEncodings, with the extended clipboard alone. No picture is asked for, so none comes. */
const USE_CLIPBOARD = Buffer.of(2, 0, 0, 1, 0xc0, 0xa1, 0xe5, 0xce);
const [BELL, SERVER_CUT_TEXT] = [2, 3];
const TEXT = 1;
const [CAPS, REQUEST, PEEK, NOTIFY, PROVIDE] = [1 << 24, 1 << 25, 1 << 26, 1 << 27, 1 << 28];

/** The text stays on the screen's clipboard until this new connection to it closes. */
export async function paste(screen: Duplex, text: string): Promise<TextOutcome> {
  // The text ends at its first NUL.
  const bytes = Buffer.from(`${text.replaceAll('\0', '')}\0`);
  const packed = await promisify(deflate)(Buffer.concat([int32(bytes.length), bytes]));
  const answers = new Answers(screen);
  screen.write(Buffer.concat([...HANDSHAKE, USE_CLIPBOARD]));
  await answers.skipHandshake();
  await answers.until(CAPS);

  screen.write(clipboardMessage(CAPS | REQUEST | NOTIFY | PROVIDE | TEXT, int32(0)));
  screen.write(clipboardMessage(NOTIFY | TEXT));
  screen.write(Buffer.from(chordEvents(PASTE_KEYS)));
  const asked = answers.until(REQUEST).then(() => true);
  if (!(await Promise.race([asked, sleep(TAKE_MS, false, { ref: false })]))) return 'ignored';

  const askedAt = performance.now();
  // The screen answers in order, so the answer to a peek says that it has handed the text over.
  screen.write(Buffer.concat([clipboardMessage(PROVIDE | TEXT, packed), clipboardMessage(PEEK)]));
  await answers.until(NOTIFY);
  return performance.now() - askedAt < CHROMIUM_WAITS_MS ? 'done' : 'failed';
}

function int32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeInt32BE(value);
  return bytes;
}

/** A negative length marks the extended form. */
function clipboardMessage(flags: number, data: Buffer = Buffer.alloc(0)): Buffer {
  return Buffer.concat([Buffer.of(CLIENT_CUT_TEXT, 0, 0, 0), int32(-4 - data.length), int32(flags), data]);
}

/** What the screen says, which comes from inside a computer and is not trusted. */
class Answers {
  private unread: Buffer = Buffer.alloc(0);
  private readonly chunks: AsyncIterator<Buffer>;

  constructor(screen: Duplex) {
    this.chunks = screen[Symbol.asyncIterator]() as AsyncIterator<Buffer>;
  }

  async skipHandshake(): Promise<void> {
    const [VERSION, SECURITY_RESULT, SIZE_AND_FORMAT] = [12, 4, 20];
    await this.take(VERSION);
    const securityTypes = (await this.take(1)).readUInt8();
    await this.take(securityTypes + SECURITY_RESULT + SIZE_AND_FORMAT);
    const nameLength = (await this.take(4)).readUInt32BE();
    await this.take(nameLength);
  }

  /** Reads up to a clipboard message with this action. */
  async until(action: number): Promise<void> {
    for (;;) {
      const type = (await this.take(1)).readUInt8();
      if (type === BELL) continue;
      if (type !== SERVER_CUT_TEXT) throw new Error(`unexpected RFB message ${type}`);
      const length = (await this.take(7)).readInt32BE(3);
      const body = await this.take(Math.abs(length));
      if (length < 0 && body.readInt32BE() & action) return;
    }
  }

  private async take(length: number): Promise<Buffer> {
    if (length > LONGEST_FIELD_BYTES) throw new Error('RFB message too long');
    while (this.unread.length < length) {
      const next = await this.chunks.next();
      if (next.done) throw new Error('the screen closed the connection');
      this.unread = Buffer.concat([this.unread, next.value]);
    }
    const taken = this.unread.subarray(0, length);
    this.unread = this.unread.subarray(length);
    return taken;
  }
}
