/** Of one method's open streams, so many have a wide window: in one group, and in all. */
const WIDE = { group: 16, all: 64 };

/**
 * A stream that is not read holds its whole window in its receiver's memory, and a narrow window is slow over a
 * network. So the first few streams of each kind get a wide one, and a crowd gets narrow ones.
 */
export class WideWindows {
  private readonly counts = new Map<string, number>();

  /** Returns the function that gives it back, or undefined if there is none left. */
  take(method: string, group: string): (() => void) | undefined {
    const keys = [method, `${method} ${group}`] as const;
    if (this.count(keys[0]) >= WIDE.all || this.count(keys[1]) >= WIDE.group) return undefined;
    this.add(keys, 1);
    return () => this.add(keys, -1);
  }

  private count(key: string): number {
    return this.counts.get(key) ?? 0;
  }

  private add(keys: readonly string[], change: number): void {
    for (const key of keys) {
      const count = this.count(key) + change;
      if (count > 0) this.counts.set(key, count);
      else this.counts.delete(key);
    }
  }
}
