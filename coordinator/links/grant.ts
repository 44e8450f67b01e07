import { createHmac, timingSafeEqual } from 'node:crypto';
import { base32 } from 'rfc4648';
import { type Grant, looksLikeToken, PURPOSES } from '../../gateway/grant.js';

export interface TimedGrant extends Grant {
  /** In seconds since 1970. */
  expiresAt: number;
}

// A token is base 32, and fits one label of a host name: id (8 bytes), purpose (1), port (2), expiry (5), signature.
const BODY_BYTES = 16;
const SIGNATURE_BYTES = 19;
const TICKET = 0x80;

/** `epoch` counts a computer's revocations. It is signed but not carried, so raising it voids every earlier token. */
export function signGrant(
  key: string,
  { computerId, purpose, port, expiresAt, ticket }: TimedGrant,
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
  return looksLikeToken(token) ? Buffer.from(base32.parse(token.toUpperCase())) : undefined;
}

/** The computer that a token names, whether or not it is signed. */
export function computerIdIn(token: string): string {
  return `c${bytesOf(token)?.toString('hex', 0, 8) ?? ''}`;
}

/** Undefined unless this key signed the token at this epoch, for this subject. The grant may have expired. */
export function readGrant(key: string, token: string, epoch: number, subject = ''): TimedGrant | undefined {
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
