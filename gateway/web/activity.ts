// Decides which traffic through a link counts as use of its computer. A page that is merely open makes traffic too.
import { createHash } from 'node:crypto';
import type { IncomingMessage } from 'node:http';

const LONGEST_HEARTBEAT_BYTES = 125;
/** The usual ways to say nothing but "still here", each a whole message. */
const HEARTBEATS = [
  // Blank lines, and an event stream's comments.
  /^(?:\s|:[^\n]*\n)*$/,
  /^(?:data: ?)?"?(?:ping|pong|heartbeat|keep-?alive)"?\s*$/i,
  /^event: ?(?:ping|pong|heartbeat|keep-?alive)\r?\n(?:.+\r?\n)*\s*$/i,
  /^(?:data: ?)?\{.*"(?:type|event|op|action)": ?"(?:ping|pong|heartbeat|keep-?alive)".*\s*$/i,
  // Phoenix's, and SignalR's.
  /^\[.*"phoenix","heartbeat"|^\{"type":6\}.$/,
];

function isHeartbeat(data: Buffer): boolean {
  return data.length <= LONGEST_HEARTBEAT_BYTES && HEARTBEATS.some((form) => form.test(data.toString()));
}

/** Returns a test for each chunk of a response: true unless it is a heartbeat, or a short chunk repeated. */
export function answerFilter({ headers }: Pick<IncomingMessage, 'headers'>): (data: Buffer) => boolean {
  if (headers['content-length']) return () => true;
  let last: Buffer | undefined;
  return (data) => {
    const repeated = last?.equals(data);
    last = data.length <= LONGEST_HEARTBEAT_BYTES ? data : undefined;
    return !repeated && !isHeartbeat(data);
  };
}

/** Returns a test for each chunk that a visitor sends on a WebSocket: true unless it is a heartbeat. */
export function socketFilter({
  headers,
  url = '',
}: Pick<IncomingMessage, 'headers' | 'url'>): (data: Buffer) => boolean {
  // Vite's page only ever pings.
  if (headers['sec-websocket-protocol'] === 'vite-hmr') return () => false;
  const socketIo = /[?&]EIO=/.test(url);
  const isBeat = (payload: Buffer): boolean =>
    socketIo ? /^[23]$/.test(payload.toString()) : /\S/.test(payload.toString()) && isHeartbeat(payload);
  let beating = false;
  return (data) => {
    const frame = shortFrame(data);
    if (frame?.control) return false;
    const before = beating;
    beating = !!frame && isBeat(frame.payload);
    // A person may well send one "ping", so the first in a row still counts.
    return !(beating && before);
  };
}

/** Undefined unless the data is one whole, short frame from a WebSocket's client. */
function shortFrame(data: Buffer): { control: boolean; payload: Buffer } | undefined {
  const HEADER_AND_MASK_BYTES = 6;
  const [first = 0, second = 0] = data;
  const length = second & 0x7f;
  if (first < 0x80 || length > LONGEST_HEARTBEAT_BYTES || data.length !== HEADER_AND_MASK_BYTES + length)
    return undefined;
  const payload = data.subarray(HEADER_AND_MASK_BYTES).map((byte, at) => byte ^ data.readUInt8(2 + (at % 4)));
  return { control: first >= 0x88 && first <= 0x8a, payload: Buffer.from(payload) };
}

/** Names a request that may be a long poll, without its query, which holds a cursor or the time. */
export function pollOf({ method, headers, url = '' }: IncomingMessage): string | undefined {
  if (method !== 'GET' || headers['sec-fetch-dest'] !== 'empty') return undefined;
  return createHash('sha256')
    .update(`${headers.host}${url.split('?')[0]}`)
    .digest('base64')
    .slice(0, 16);
}
