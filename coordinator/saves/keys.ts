import type { Saved } from '../../shared/node-protocol.js';
import { Cipher } from '../store/cipher.js';
import { saveOf } from './layout.js';

/** Every key in the object store follows from one in the database, which no node is ever given. */
export class Keys extends Cipher {
  /** A save's key opens that save alone. */
  saved(name: string): Saved {
    return { name, key: this.derive(`save ${saveOf(name)}`) };
  }
}
