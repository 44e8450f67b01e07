// A connection that carries one call at a time, in frames as large as its messages. HTTP/2 cuts a message into frames of
// 16 KiB, and what Node and grpc-js do for each of those is most of the cost of a transfer.
import type { Socket } from 'node:net';
import { Condition } from '../condition.js';
import { LIMITS, WINDOW_BYTES } from '../limits.js';
import { free } from './free.js';

/** Its name in a TLS handshake. */
export const WIRE_PROTOCOL = 'casulo/1';
/** Without TLS, each side sends this first. It is longer than HTTP/2's preface, so a server of that refuses it at once. */
export const GREETING = `${WIRE_PROTOCOL} one call at a time\r\n\r\n`;

/** A caller closes an idle one after this, and a server a little later. */
export const IDLE_MS = 5 * 60_000;

export enum Kind {
  /** JSON with a call's path and headers. */
  CALL = 1,
  MESSAGE,
  /** A caller's has no payload. Nor has a server's, unless that is a refusal in JSON. */
  END,
  /** In place of a length, it has how much the other side may send again. With 0 it only shows that its sender is alive. */
  CREDIT,
}

export interface Frame {
  kind: Kind;
  payload: Buffer;
}

/** A byte for its kind, and four for its length. */
const HEADER_BYTES = 5;
/** What a frame counts for beside its payload, so that small ones cannot queue without limit. */
const FRAME_COST = 256;
const LARGEST_JSON_BYTES = 64 * 1024;
const BEAT_MS = 1000;
const NOTHING = Buffer.alloc(0);

export function headerOf(kind: Kind, length: number): Buffer {
  const header = Buffer.allocUnsafe(HEADER_BYTES);
  header.writeUInt32BE(length, header.writeUInt8(kind));
  return header;
}

/** It is always read, so that a close is noticed at once. Credit is what keeps a sender from running ahead. */
export class Wire {
  /** The largest message that it takes. */
  mostBytes: number = LIMITS.messageBytes;
  /** Why it closed. */
  failure?: string;
  onClose = (): void => undefined;
  private readonly frames: Frame[] = [];
  private readonly changed = new Condition();
  private readonly header = Buffer.alloc(HEADER_BYTES);
  /** What has come of the header, or of `partial`. */
  private filled = 0;
  private partial?: Frame;
  /** Sent, received, and taken by the reader, for which there has been no credit yet. */
  private sent = 0;
  private received = 0;
  private taken = 0;
  private silentBeats = 0;
  private beats?: NodeJS.Timeout;

  constructor(
    readonly socket: Socket,
    /** Unset on a socket within one host, whose peer may be frozen. It then neither sends heartbeats nor takes them. */
    private readonly remote?: { patienceMs?: number },
  ) {
    socket.on('data', (data: Buffer) => (this.hear(data), free(data)));
    socket.on('error', ({ message }) => this.close(message));
    socket.on('close', () => this.close('the connection was closed'));
    socket.resume();
  }

  /** The kind of the frame that `next` has ready, if it has one. */
  get ready(): Kind | undefined {
    return this.frames[0]?.kind;
  }

  /** Undefined once it has closed, and all that came before is read. */
  async next(): Promise<Frame | undefined> {
    while (this.frames.length === 0 && !this.failure) await this.changed.next();
    const frame = this.frames.shift();
    if (frame && (this.taken += frame.payload.length + FRAME_COST) >= WINDOW_BYTES / 4) {
      this.write(Kind.CREDIT, this.taken);
      [this.received, this.taken] = [this.received - this.taken, 0];
    }
    return frame;
  }

  /** Waits for credit. False if the connection has closed, or the signal aborted. The payload is freed once it has gone. */
  async send(kind: Kind, payload: Buffer = NOTHING, signal?: AbortSignal): Promise<boolean> {
    const mayGo = (): boolean => kind !== Kind.MESSAGE || this.sent < WINDOW_BYTES || !!this.failure;
    if (!mayGo()) await this.changed.until(mayGo, signal);
    if (signal?.aborted) return false;
    this.sent += payload.length + FRAME_COST;
    this.write(kind, payload.length, payload);
    return !this.failure;
  }

  /** While it has a call, each side sends heartbeats, and gives up on one that is silent. */
  setBusy(busy: boolean): void {
    clearInterval(this.beats);
    this.silentBeats = 0;
    if (busy && this.remote && !this.failure) this.beats = setInterval(() => this.beat(), BEAT_MS).unref();
  }

  close(why: string): void {
    if (this.failure) return;
    this.failure = why;
    this.setBusy(false);
    this.socket.destroy();
    this.changed.notify();
    this.onClose();
  }

  /** Beats are counted, and not time, so that a stall of this process is not held against the other. */
  private beat(): void {
    const { patienceMs = Infinity } = this.remote ?? {};
    if (++this.silentBeats * BEAT_MS > patienceMs) this.close('no answer in time');
    else if (!this.socket.writableNeedDrain) this.write(Kind.CREDIT, 0);
  }

  private write(kind: Kind, length: number, payload: Buffer = NOTHING): void {
    const { socket } = this;
    if (this.failure) return;
    // A peer that reads nothing cannot have read what it gives credit for.
    if (socket.writableLength > 2 * (WINDOW_BYTES + LIMITS.messageBytes)) return this.close('the peer reads nothing');
    // Frames that are made together go together, such as a command's exit and the end of its call.
    if (!socket.writableCorked) {
      socket.cork();
      process.nextTick(() => socket.uncork());
    }
    socket.write(headerOf(kind, length));
    if (payload.length > 0) socket.write(payload, () => free(payload));
  }

  private hear(data: Buffer): void {
    this.silentBeats = 0;
    for (let at = 0; at < data.length && !this.failure;) {
      const target = this.partial?.payload ?? this.header;
      const copied = data.copy(target, this.filled, at);
      at += copied;
      if ((this.filled += copied) < target.length) return;
      this.filled = 0;
      this.partial ??= this.begin(this.header.readUInt8(0), this.header.readUInt32BE(1));
      if (this.partial && (target !== this.header || this.partial.payload.length === 0)) {
        this.frames.push(this.partial);
        this.partial = undefined;
        this.changed.notify();
      }
    }
  }

  /** Returns the frame to fill, if the header has one. */
  private begin(kind: Kind, length: number): Frame | undefined {
    if (kind === Kind.CREDIT && length <= this.sent && (length >= WINDOW_BYTES / 4 || (length === 0 && this.remote))) {
      this.sent -= length;
      if (length > 0) this.changed.notify();
      return undefined;
    }
    // Only a message waits for credit, so a call and its end may come on top of a full window.
    const [most, window] =
      kind === Kind.MESSAGE ? [this.mostBytes, WINDOW_BYTES] : [LARGEST_JSON_BYTES, 2 * WINDOW_BYTES + this.mostBytes];
    if (kind < Kind.CALL || kind > Kind.END || this.received >= window)
      return void this.close('the peer broke the protocol');
    if (length > most) return void this.close('a message is too large');
    this.received += length + FRAME_COST;
    return { kind, payload: Buffer.allocUnsafe(length) };
  }
}
