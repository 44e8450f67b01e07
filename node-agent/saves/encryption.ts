// Compresses and encrypts the parts of a save, as format.ts describes.
import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto';
import { promisify } from 'node:util';
import { brotliCompress, brotliDecompress, constants } from 'node:zlib';
import type { Saved } from '../../shared/node-protocol.js';
import { KIB } from '../../shared/units.js';
import { damaged, manifestOf, MOST_BYTES, type Place } from './format.js';

const CIPHER = 'aes-256-gcm';
const [KEY_BYTES, NONCE_BYTES, TAG_BYTES] = [32, 12, 16];
/** Safe only for a key that encrypts one thing. */
const NO_NONCE = Buffer.alloc(NONCE_BYTES);
/** It shrinks programs as much as deflate's fastest level, at three times the speed, and soon gives up on random data. */
const QUALITY = 1;
/** Data with more bits of entropy in a byte is mostly compressed already, and is not worth the time at either end. */
const ENTROPY = { mostBits: 7.1, samples: 2048 };
const KEYS_AT_ONCE = 256;

/** Each call for random bytes costs as much as encrypting a block. */
let unusedKeys = Buffer.alloc(0);

export interface Encrypted {
  parts: Buffer[];
  key: string;
}

export async function encryptBlock(data: Buffer): Promise<Encrypted> {
  const compressed = entropyOf(data) > ENTROPY.mostBits ? data : await compress(data);
  return underOwnKey(compressed.length < data.length ? compressed : data);
}

export async function decryptBlock(stored: Buffer, place: Place, blockBytes: number): Promise<Buffer> {
  const plain = decrypt(stored, Buffer.from(place.key, 'base64'), NO_NONCE, place.pack);
  const data = plain.length < blockBytes ? await decompress(plain, blockBytes, blockBytes, place.pack) : plain;
  if (data.length !== blockBytes) throw damaged(place.pack, 'has a block of the wrong length');
  return data;
}

export async function encryptPage(data: Buffer): Promise<Encrypted> {
  return underOwnKey(await compress(data));
}

export function decryptPage(stored: Buffer, { key, pack }: Place): Promise<Buffer> {
  return decompress(decrypt(stored, Buffer.from(key, 'base64'), NO_NONCE, pack), 256 * KIB, MOST_BYTES.page, pack);
}

export async function encryptManifest(data: Buffer, { name, key }: Saved): Promise<Buffer> {
  const nonce = randomBytes(NONCE_BYTES);
  return Buffer.concat([nonce, ...encrypt(await compress(data), key, nonce, name)]);
}

export function decryptManifest(stored: Buffer, { name, key }: Saved): Promise<Buffer> {
  const plain = decrypt(stored.subarray(NONCE_BYTES), key, stored.subarray(0, NONCE_BYTES), manifestOf(name), name);
  return decompress(plain, 256 * KIB, MOST_BYTES.manifest, manifestOf(name));
}

function underOwnKey(data: Buffer): Encrypted {
  if (unusedKeys.length === 0) unusedKeys = randomBytes(KEYS_AT_ONCE * KEY_BYTES);
  const key = unusedKeys.subarray(0, KEY_BYTES);
  unusedKeys = unusedKeys.subarray(KEY_BYTES);
  return { parts: encrypt(data, key, NO_NONCE), key: key.toString('base64') };
}

function encrypt(data: Buffer, key: Uint8Array, nonce: Buffer, name?: string): Buffer[] {
  const cipher = createCipheriv(CIPHER, key, nonce);
  if (name) cipher.setAAD(Buffer.from(name));
  return [cipher.update(data), cipher.final(), cipher.getAuthTag()];
}

function decrypt(stored: Buffer, key: Uint8Array, nonce: Buffer, object: string, name?: string): Buffer {
  try {
    const decipher = createDecipheriv(CIPHER, key, nonce, { authTagLength: TAG_BYTES });
    if (name) decipher.setAAD(Buffer.from(name));
    const data = decipher.setAuthTag(stored.subarray(-TAG_BYTES)).update(stored.subarray(0, -TAG_BYTES));
    // GCM holds nothing back, so this only checks the tag.
    decipher.final();
    return data;
  } catch {
    throw damaged(object, 'is not what was written');
  }
}

/** In bits for each byte, from a sample. An odd stride does not keep meeting the same field of a table. */
function entropyOf(data: Buffer): number {
  const counts = Array<number>(256).fill(0);
  const stride = Math.floor(data.length / ENTROPY.samples) | 1;
  for (let at = 0; at < data.length; at += stride) {
    const byte = data[at] ?? 0;
    counts[byte] = (counts[byte] ?? 0) + 1;
  }
  const total = Math.ceil(data.length / stride);
  return counts.reduce((bits, count) => (count > 0 ? bits - (count / total) * Math.log2(count / total) : bits), 0);
}

/** With room for all the output, it takes one trip to the thread pool. */
function compress(data: Buffer): Promise<Buffer> {
  const params = { [constants.BROTLI_PARAM_QUALITY]: QUALITY };
  return promisify(brotliCompress)(data, { params, chunkSize: data.length + KIB });
}

function decompress(data: Buffer, likelyBytes: number, mostBytes: number, object: string): Promise<Buffer> {
  return promisify(brotliDecompress)(data, { chunkSize: likelyBytes + 1, maxOutputLength: mostBytes }).catch(() => {
    throw damaged(object, 'has data that does not decompress');
  });
}
