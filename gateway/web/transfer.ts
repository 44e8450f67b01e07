// What a download and an upload over HTTP have in common. They know a computer only as a RemoteFile.
import type { FileInfo, ReadFileResponse, WriteFileRequest } from '../../shared/api.js';
import { atMost, type Clock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';

export interface Part {
  offset: number;
  length: number;
}

/** One file in a computer. Its calls end when the visitor has gone. */
export interface RemoteFile {
  /** Follows links. */
  stat(): Promise<FileInfo>;
  /** The first message describes the file that was opened. */
  read(part?: Part): AsyncIterable<ReadFileResponse>;
  /** Changes nothing if the data ends in an error. Resolves with the size. */
  write(data: AsyncIterable<Uint8Array>): Promise<number>;
}

/** The calls of FileService that a RemoteFile is made of. */
export interface FileCalls {
  statFile(request: Address & { followLinks: boolean }): Promise<{ file?: FileInfo | undefined }>;
  readFile(request: Address & Partial<Part> & { describe: boolean }): AsyncIterable<ReadFileResponse>;
  writeFile(messages: AsyncIterable<Partial<WriteFileRequest>>): Promise<{ sizeBytes: number }>;
}

type Address = Pick<WriteFileRequest, 'computerId' | 'path'>;

export function remoteFile(calls: FileCalls, address: Address, writing: Partial<WriteFileRequest> = {}): RemoteFile {
  async function* messages(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Partial<WriteFileRequest>> {
    yield { ...address, ...writing, more: true };
    for await (const data of chunks) yield { data, more: true };
    yield { more: false };
  }
  return {
    stat: async () => described(await calls.statFile({ ...address, followLinks: true })),
    read: (part) => calls.readFile({ ...address, ...part, describe: true }),
    write: async (data) => (await calls.writeFile(messages(data))).sizeBytes,
  };
}

export function described(answer: { file?: FileInfo | undefined } | undefined): FileInfo {
  if (!answer?.file) throw new CasuloError('COMPUTER_FAILED', 'The computer did not describe the file.');
  return answer.file;
}

/** The visitor's own fault, with its HTTP status. As a CasuloError, it comes back unchanged from a write that it ends. */
export class BadTransfer extends CasuloError {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super('INVALID_ARGUMENT', message);
  }
}

/** Bounds the time spent waiting for a visitor. Each byte that moves earns some back, up to the whole patience. */
export class Pace {
  private leftMs: number;

  constructor(
    private readonly clock: Clock,
    private readonly patienceMs: number,
    /** 0: any byte earns it all back. */
    private readonly leastBytesPerSecond = 0,
  ) {
    this.leftMs = patienceMs;
  }

  async wait<T>(visitor: Promise<T>): Promise<T> {
    const began = this.clock.monotonic();
    let result: [T] | undefined;
    await atMost(
      this.clock,
      Math.max(0, this.leftMs),
      visitor.then((value) => (result = [value])),
    );
    this.leftMs -= this.clock.monotonic() - began;
    if (!result) throw new BadTransfer(408, 'The transfer stalled, or was too slow.');
    return result[0];
  }

  moved(bytes: number): void {
    if (bytes > 0) this.leftMs = Math.min(this.patienceMs, this.leftMs + (1000 * bytes) / this.leastBytesPerSecond);
  }
}
