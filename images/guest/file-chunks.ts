import type { FileHandle } from 'node:fs/promises';
import { Chunks } from '../../shared/rpc/chunks.js';

const chunks = new Chunks();

/** Reads nothing ahead, since its reader may never ask for more. */
export function readChunks(file: FileHandle, offset: number, length: number): AsyncGenerator<Uint8Array> {
  async function* read(): AsyncGenerator<Uint8Array> {
    const end = Math.min(offset + length, Number.MAX_SAFE_INTEGER);
    for (let position = offset; position < end;) {
      const buffer = Buffer.allocUnsafeSlow(Math.min(chunks.bytes, end - position));
      const { bytesRead } = await file.read({ buffer, position });
      if (bytesRead === 0) return;
      position += bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  }
  return chunks.of(read());
}
