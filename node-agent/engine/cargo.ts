export type Bytes = AsyncIterable<Uint8Array>;

/** What a move needs of the engine: a computer's image, and the files that it changed on top of that. */
export interface Cargo {
  /** Equal for two images with the same files. */
  imageKeyOf(computerId: string): Promise<string>;
  /** The engine's name for an image with this key, if it has one. */
  findImage(key: string): Promise<string | undefined>;
  sendImage(computerId: string, signal: AbortSignal): Bytes;
  receiveImage(key: string, archive: Bytes, signal: AbortSignal): Promise<void>;
  /** Deletes an image that a move brought, unless a container uses it. */
  releaseImage(key: string): Promise<void>;
  /** The rest take the layer of a container in which nothing runs. */
  sendFiles(layer: string, signal: AbortSignal): Bytes;
  /** They are on disk when it returns. */
  receiveFiles(layer: string, archive: Bytes, signal: AbortSignal): Promise<void>;
  sendCheck(layer: string, signal: AbortSignal): Bytes;
  /** Throws unless its files are as another node's `sendCheck` says. */
  compareFiles(layer: string, check: Bytes, signal: AbortSignal): Promise<void>;
}
