import { fstatSync, ftruncateSync, readSync, writeSync } from 'node:fs';
import { LRUCache } from 'lru-cache';
import { LIMITS } from '../../shared/limits.js';
import { PROXY_RANGE } from '../network/proxy-protocol.js';

const PREFIX = PROXY_RANGE.split('.').slice(0, 2).join('.');
/** The first block of 256 is left for the proxy's own address. */
const [FIRST, COUNT] = [256, 65_024];

/**
 * Gives each name an address of its own inside the computer. So no lookup need leave the node before a name is allowed,
 * a connection that shows no name still has one, and a real address opens nothing. Programs remember addresses for longer
 * than a proxy runs, so each is also appended to a file.
 */
export class Addresses {
  private readonly names = new Map<string, string>();
  private readonly byName = new LRUCache<string, number>({
    max: LIMITS.proxy.names,
    dispose: (number, name) => this.names.get(addressOf(number)) === name && this.names.delete(addressOf(number)),
  });
  private next = 0;
  private lines = 0;

  constructor(private readonly file: number) {
    const stored = Buffer.alloc(fstatSync(file).size);
    readSync(file, stored, 0, stored.length, 0);
    for (const [, number, name = ''] of stored.toString().matchAll(/^(\d+) (.+)\n/gm)) this.give(name, Number(number));
  }

  nameAt(address: string): string | undefined {
    const name = this.names.get(address);
    // A use keeps it from being forgotten.
    if (name) this.byName.get(name);
    return name;
  }

  of(name: string): string {
    const known = this.byName.get(name);
    if (known !== undefined) return addressOf(known);
    while (this.names.has(addressOf(this.next))) this.next++;
    const number = this.next;
    this.give(name, number);
    if (this.lines > 2 * LIMITS.proxy.names) this.rewrite();
    else writeSync(this.file, `${number} ${name}\n`);
    return addressOf(number);
  }

  private give(name: string, number: number): void {
    this.byName.set(name, number);
    this.names.set(addressOf(number), name);
    this.next = Math.max(this.next, number + 1);
    this.lines++;
  }

  private rewrite(): void {
    ftruncateSync(this.file);
    writeSync(this.file, [...this.byName.rentries()].map(([name, number]) => `${number} ${name}\n`).join(''));
    this.lines = this.byName.size;
  }
}

function addressOf(number: number): string {
  const offset = FIRST + (number % COUNT);
  return `${PREFIX}.${offset >> 8}.${offset & 255}`;
}
