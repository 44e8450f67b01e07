// In the bundle of scripts/simulate, in place of two of Node's modules. The tests mock the same parts.
import { seededCrypto } from './chance.js';

export { createCipheriv, createDecipheriv, createHash, createHmac, createPublicKey, hkdfSync } from 'crypto';
export { timingSafeEqual, X509Certificate } from 'crypto';
export const { randomBytes, randomUUID } = seededCrypto;
export { setTimeout } from 'timers/promises';
export const setImmediate = async () => {};
