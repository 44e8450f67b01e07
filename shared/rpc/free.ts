import { MessageChannel } from 'node:worker_threads';

/** Smaller buffers may be cut from Node's pool. */
const LEAST_BYTES = 8192;
/** The bytes of a message are freed with the message around them, but not with another message. */
const ENVELOPE_BYTES = 16;
const { port1: nowhere } = new MessageChannel();
nowhere.close();

/**
 * Gives a buffer's memory back now, which empties it and every view of it. Left to V8, each 10 MB of buffers causes a
 * full garbage collection, and those would be most of the cost of a transfer.
 */
export function free({ buffer, length }: Uint8Array): void {
  if (length >= LEAST_BYTES && buffer.byteLength - length <= ENVELOPE_BYTES)
    nowhere.postMessage(undefined, [buffer as ArrayBuffer]);
}
