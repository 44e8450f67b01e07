import { folderOf, saveOf } from './layout.js';

/** What work that is under way needs in the object store, though the database does not say so. */
export class Holds {
  private readonly present = new Set<Set<string>>();
  private readonly watches = new Set<Set<string>[]>();

  /** Each name is that of an object, a save or a folder. None is deleted until the returned function is called. */
  take(names: Iterable<string>): () => void {
    const hold = new Set(names);
    this.present.add(hold);
    for (const seen of this.watches) seen.push(hold);
    return () => this.present.delete(hold);
  }

  /** The result of a look at the store, and a way to tell what was held at any time meanwhile. */
  async during<T>(look: () => Promise<T>): Promise<[result: T, wasHeld: (name: string) => boolean]> {
    const seen = [...this.present];
    this.watches.add(seen);
    const result = await look().finally(() => this.watches.delete(seen));
    return [result, (name) => [name, saveOf(name), folderOf(name)].some((each) => seen.some((hold) => hold.has(each)))];
  }
}
