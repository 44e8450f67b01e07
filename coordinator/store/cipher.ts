import { createCipheriv, createDecipheriv, hkdfSync, randomBytes } from 'node:crypto';
import { gunzipSync, gzipSync } from 'node:zlib';

const CIPHER = 'aes-256-gcm';
const [KEY_BYTES, NONCE_BYTES, TAG_BYTES] = [32, 12, 16];
/** The first byte of what `seal` makes. */
const FORMAT = 1;

/** Encrypts with keys that follow from one master key. */
export class Cipher {
  constructor(private readonly master: string) {}

  /** It opens only under the name that it was sealed for. */
  seal(name: string, value: unknown): Buffer {
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv(CIPHER, this.derive(`object ${name}`), nonce);
    const sealed = [cipher.update(gzipSync(JSON.stringify(value), { level: 1 })), cipher.final()];
    return Buffer.concat([Buffer.of(FORMAT), nonce, cipher.getAuthTag(), ...sealed]);
  }

  /** Undefined if it is damaged, or was sealed with another key. */
  open<T>(name: string, data: Buffer): T | undefined {
    const [tagAt, bodyAt] = [1 + NONCE_BYTES, 1 + NONCE_BYTES + TAG_BYTES];
    if (data[0] !== FORMAT || data.length < bodyAt) return undefined;
    const decipher = createDecipheriv(CIPHER, this.derive(`object ${name}`), data.subarray(1, tagAt));
    decipher.setAuthTag(data.subarray(tagAt, bodyAt));
    const opened = decipher.update(data.subarray(bodyAt));
    try {
      decipher.final();
    } catch {
      return undefined;
    }
    return JSON.parse(gunzipSync(opened).toString()) as T;
  }

  derive(purpose: string): Buffer {
    return Buffer.from(hkdfSync('sha256', this.master, '', purpose, KEY_BYTES));
  }
}
