import type { FileInfo, WatchFolderResponse, WriteFileRequest } from '../shared/api.js';
import { firstAndRest } from '../shared/rpc/streams.js';
import { type Link, present } from './api.js';
import { chunksOf, type Data, isWhole } from './data.js';
import { Patience, retrying } from './retry.js';

export interface Range {
  offset?: number;
  /** At most this many bytes. */
  length?: number;
}

export interface WatchOptions {
  recursive?: boolean;
  /** Files and folders with these names, such as "node_modules", are left out. */
  ignoreNames?: string[];
  /** Ends the watch. */
  signal?: AbortSignal;
}

/** A computer's files. Relative paths start at /workspace. */
export class Files {
  /** @internal */
  constructor(
    protected readonly link: Link,
    readonly computerId: string,
    protected readonly turnId = '',
  ) {}

  readFile(path: string, range?: Range): Promise<Buffer>;
  readFile(path: string, encoding: BufferEncoding): Promise<string>;
  async readFile(path: string, how: BufferEncoding | Range = {}): Promise<Buffer | string> {
    const request = { ...(typeof how === 'string' ? {} : how), computerId: this.computerId, path };
    const whole = await retrying(this.link.retryForMs, async () => {
      const chunks: Uint8Array[] = [];
      for await (const { data } of this.link.api.files.readFile(request)) chunks.push(data);
      return Buffer.concat(chunks);
    });
    return typeof how === 'string' ? whole.toString(how) : whole;
  }

  /** For files too large to hold. It is retried only until its first bytes have arrived, since the file may change. */
  async *readFileStream(path: string, range: Range = {}): AsyncGenerator<Uint8Array> {
    const patience = new Patience(this.link.retryForMs);
    for (let begun = false; ;) {
      try {
        for await (const { data } of this.link.api.files.readFile({ ...range, computerId: this.computerId, path })) {
          begun = true;
          yield data;
        }
        return;
      } catch (error) {
        if (begun) throw error;
        await patience.after(error);
      }
    }
  }

  /** Makes missing folders, and changes the file whole or not at all. A stream cannot be read twice, so is not retried. */
  async writeFile(path: string, data: Data, { mode }: { mode?: number } = {}): Promise<number> {
    const first = { ...this.at(path), mode, more: true };
    async function* messages(): AsyncGenerator<Partial<WriteFileRequest>> {
      yield first;
      for await (const chunk of chunksOf(data)) yield { data: chunk, more: true };
      yield { more: false };
    }
    const written = await retrying(isWhole(data) ? this.link.retryForMs : 0, () =>
      this.link.api.files.writeFile(messages()),
    );
    return written.sizeBytes;
  }

  async stat(path: string, { followLinks = false } = {}): Promise<FileInfo> {
    return present((await this.link.api.files.statFile({ ...this.at(path), followLinks })).file);
  }

  list(path = ''): Promise<FileInfo[]> {
    return retrying(this.link.retryForMs, async () => {
      const all: FileInfo[] = [];
      for await (const { files } of this.link.api.files.listFolder(this.at(path))) all.push(...files);
      return all;
    });
  }

  async makeFolder(path: string): Promise<void> {
    await this.link.api.files.makeFolder(this.at(path));
  }

  async move(path: string, target: string, { overwrite = false } = {}): Promise<void> {
    await this.link.api.files.moveFile({ ...this.at(path), target, overwrite });
  }

  async remove(path: string, { recursive = false } = {}): Promise<void> {
    await this.link.api.files.removeFile({ ...this.at(path), recursive });
  }

  async setMode(path: string, mode: number): Promise<void> {
    await this.link.api.files.setFileMode({ ...this.at(path), mode });
  }

  /** Resolves once it watches. It ends with an error if the computer stops or the connection breaks. */
  async watchFolder(path = '', { signal, ...options }: WatchOptions = {}): Promise<AsyncIterable<WatchFolderResponse>> {
    const [, changes] = await retrying(this.link.retryForMs, () =>
      firstAndRest(this.link.api.files.watchFolder({ ...this.at(path), ...options }, { signal })),
    );
    return (async function* () {
      try {
        yield* changes;
      } catch (error) {
        if (!signal?.aborted) throw error;
      }
    })();
  }

  private at(path: string): { computerId: string; turnId: string; path: string } {
    return { computerId: this.computerId, turnId: this.turnId, path };
  }
}
