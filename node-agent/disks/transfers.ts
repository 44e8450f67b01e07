import type { Bytes } from '../system/tools.js';

/** What a move needs of a host: a computer's image, and its disk, which nothing may be running on. */
export interface Transfers {
  /** Names an image to other nodes. Equal for two with the same files. */
  imageKeyOf(image: string): Promise<string>;
  hasImage(key: string): Promise<boolean>;
  sendImage(image: string, signal: AbortSignal): Bytes;
  receiveImage(key: string, archive: Bytes, signal: AbortSignal): Promise<void>;
  /** Makes a place for a disk that stands on this image, and returns this host's name for the image. */
  expectDisk(computerId: string, key: string): Promise<string>;
  sendDisk(computerId: string, signal: AbortSignal): Bytes;
  receiveDisk(computerId: string, blocks: Bytes): Promise<void>;
  digestOf(computerId: string, signal: AbortSignal): Promise<Uint8Array>;
  /** Makes what was received the computer's disk, if it has this digest and passes a file system check. */
  acceptDisk(computerId: string, digest: Uint8Array, signal: AbortSignal): Promise<void>;
}
