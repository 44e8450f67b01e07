import { createHmac, timingSafeEqual } from 'node:crypto';
import { base32 } from 'rfc4648';

const PURPOSES = ['view', 'control', 'cdp', 'preview', 'download', 'upload'] as const;
export type Purpose = (typeof PURPOSES)[number];

/** What a link allows. */
export interface Grant {
  computerId: string;
  purpose: Purpose;
  /** For a preview. */
  port: number;
  /** In seconds since 1970. */
  expiresAt: number;
  /** A ticket only lets a viewer that is already open reconnect. */
  ticket: boolean;
}

/** What a link to a file is for. It is too long for the token, so it travels beside it, as the token's subject. */
export interface LinkedFile {
  path: string;
  /** For an upload. */
  maxBytes: number;
}

export function subjectOf({ path, maxBytes }: LinkedFile): string {
  return Buffer.from(`${maxBytes} ${path}`).toString('base64url');
}

export function fileIn(subject: string): LinkedFile {
  const text = Buffer.from(subject, 'base64url').toString();
  return { maxBytes: parseInt(text), path: text.slice(text.indexOf(' ') + 1) };
}

// A token is base 32, and fits one label of a host name: id (8 bytes), purpose (1), port (2), expiry (5), signature.
const BODY_BYTES = 16;
const SIGNATURE_BYTES = 19;
const TICKET = 0x80;

/** `epoch` counts a computer's revocations. It is signed but not carried, so raising it voids every earlier token. */
export function signGrant(
  key: string,
  { computerId, purpose, port, expiresAt, ticket }: Grant,
  epoch: number,
  subject = '',
): string {
  const body = Buffer.alloc(BODY_BYTES);
  body.write(computerId.slice(1), 'hex');
  body.writeUInt8(PURPOSES.indexOf(purpose) + (ticket ? TICKET : 0), 8);
  body.writeUInt16BE(port, 9);
  body.writeUIntBE(expiresAt, 11, 5);
  return base32.stringify(Buffer.concat([body, signature(key, body, epoch, subject)])).toLowerCase();
}

function bytesOf(token: string): Buffer | undefined {
  return /^[a-z2-7]{56}$/.test(token) ? Buffer.from(base32.parse(token.toUpperCase())) : undefined;
}

/** The computer that a token names, whether or not it is signed. */
export function computerIdIn(token: string): string {
  return `c${bytesOf(token)?.toString('hex', 0, 8) ?? ''}`;
}

/** Undefined unless this key signed the token at this epoch, for this subject. The grant may have expired. */
export function readGrant(key: string, token: string, epoch: number, subject = ''): Grant | undefined {
  const bytes = bytesOf(token);
  if (!bytes) return undefined;
  const body = bytes.subarray(0, BODY_BYTES);
  const purpose = PURPOSES[body.readUInt8(8) % TICKET];
  if (!purpose || !timingSafeEqual(bytes.subarray(BODY_BYTES), signature(key, body, epoch, subject))) return undefined;
  return {
    computerId: computerIdIn(token),
    purpose,
    port: body.readUInt16BE(9),
    expiresAt: body.readUIntBE(11, 5),
    ticket: body.readUInt8(8) >= TICKET,
  };
}

function signature(key: string, body: Buffer, epoch: number, subject: string): Buffer {
  const unseen = subject ? `${epoch} ${subject}` : String(epoch);
  return createHmac('sha256', key).update(body).update(unseen).digest().subarray(0, SIGNATURE_BYTES);
}
