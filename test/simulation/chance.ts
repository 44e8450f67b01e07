/** Random numbers that follow from a seed (mulberry32). */
export class Chance {
  constructor(private state) {}

  fraction() {
    this.state = (this.state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(this.state ^ (this.state >>> 15), 1 | this.state);
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed;
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  }

  /** Both ends included. */
  between(least, most) {
    return least + Math.floor(this.fraction() * (most - least + 1));
  }

  odds(share) {
    return this.fraction() < share;
  }

  pick(items) {
    return items[this.between(0, items.length - 1)];
  }

  /** A key, with odds in proportion to its value. */
  weighted(weights) {
    return this.pick(Object.keys(weights).flatMap((key) => Array(weights[key]).fill(key)));
  }
}

let ids = new Chance(0);

export function seedIds(seed) {
  ids = new Chance(~seed);
}

const randomBytes = (length) => Buffer.from(Array.from({ length }, () => ids.between(0, 255)));

/** In place of node:crypto's, from which the product takes its ids. */
export const seededCrypto = { randomBytes, randomUUID: () => randomBytes(16).toString('hex') };
