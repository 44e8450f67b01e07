/** The folders of the object store in which work is under way that the database does not know of yet. */
export class Holds {
  private readonly counts = new Map<string, number>();
  private readonly watches = new Set<{ folder: string; held: boolean }>();

  /** Nothing is deleted from these until the returned function is called. */
  take(folders: string[]): () => void {
    for (const folder of folders) this.counts.set(folder, (this.counts.get(folder) ?? 0) + 1);
    for (const watch of this.watches) watch.held ||= folders.includes(watch.folder);
    return () => {
      for (const folder of folders) {
        const count = (this.counts.get(folder) ?? 0) - 1;
        if (count > 0) this.counts.set(folder, count);
        else this.counts.delete(folder);
      }
    };
  }

  /** The result of a look at a folder, or undefined if it was held at any time meanwhile. */
  async undisturbed<T>(folder: string, look: () => Promise<T>): Promise<T | undefined> {
    if (this.counts.has(folder)) return undefined;
    const watch = { folder, held: false };
    this.watches.add(watch);
    const result = await look().finally(() => this.watches.delete(watch));
    return watch.held ? undefined : result;
  }
}
