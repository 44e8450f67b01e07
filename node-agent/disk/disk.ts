/** The engine's storage, as the node agent needs it. A layer is the host's folder with one computer's changes. */
export interface Disk {
  freeBytes(): number;
  /** Of the whole file system that holds the layer. It is cheap, and rises by as much as any computer's use. */
  usedBytes(layer: string | undefined): number;
  /** What one computer holds, with the deleted files that these processes of its keep open. It reads every folder. */
  measure(computerId: string, layer: string | undefined, pids: number[]): Promise<number>;
  /**
   * Moves a stopped computer's changes to these paths into a folder at its top, so that its image's files show again.
   * Undefined if there were none.
   */
  setAside(layer: string, paths: string[]): SetAside | undefined;
}

export interface SetAside {
  /** As seen in the computer. */
  folder: string;
  putBack(): void;
}
