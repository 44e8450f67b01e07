import type { CreateFileLinkResponse, FileInfo, WatchFolderResponse, WriteFileRequest } from '../shared/api.js';
import { firstAndRest } from '../shared/rpc/streams.js';
import { type Link, present } from './api.js';
import { check, checkOptions, is, kind } from './checks.js';
import { chunksOf, type Data, isData, isWhole } from './data.js';
import { type Range, type Read, readStream, readWhole } from './reading.js';
import { durationOf } from './requests.js';
import { retrying } from './retry.js';

export type User = 'user' | 'root';

export interface WriteOptions {
  mode?: number;
  /** Who owns the file, and the folders that are made for it. By default a file keeps its owner, and a new one is the user's. */
  user?: User;
  /** Extended attributes, by names such as "user.author". */
  attributes?: Record<string, string>;
}

export interface WatchOptions {
  /** Each change has its `file`, with details. */
  details?: boolean;
  recursive?: boolean;
  /** Files and folders with these names, such as "node_modules", are left out. */
  ignoreNames?: string[];
  /** Ends the watch. */
  signal?: AbortSignal;
}

export interface FileLinkOptions {
  /** Default: the coordinator's --link-lifetime. */
  lifetimeMs?: number;
}

export interface UploadLinkOptions extends FileLinkOptions {
  /** The largest file that it takes. Default: 1 GiB. */
  maxBytes?: number;
}

const LINK_OPTIONS = { lifetimeMs: is.between(1, Number.MAX_SAFE_INTEGER) };

/** For a call that a caller might well give some, so that it can refuse them. */
export type NoOptions = Record<string, never>;

/**
 * A computer's files. Relative paths start at /workspace. In a name that is not UTF-8, each stray byte is a NUL and two
 * hex digits, as in 'caf\0e9'.
 */
export class Files {
  /** @internal */
  constructor(
    protected readonly link: Link,
    readonly computerId: string,
    protected readonly turnId = '',
  ) {}

  readFile(path: string, range?: Range): Promise<Buffer>;
  readFile(path: string, encoding: BufferEncoding): Promise<string>;
  readFile(path: string, how: BufferEncoding | Range = {}): Promise<Buffer | string> {
    return readWhole('readFile', how, this.link.retryForMs, this.file(path));
  }

  /** For files too large to hold. It is retried only until its first bytes have arrived, since the file may change. */
  readFileStream(path: string, range: Range = {}): AsyncGenerator<Uint8Array> {
    return readStream('readFileStream', range, this.link.retryForMs, this.file(path));
  }

  /** Makes missing folders, and changes the file whole or not at all. A stream cannot be read twice, so is not retried. */
  async writeFile(path: string, data: Data, options: WriteOptions = {}): Promise<number> {
    check('data', data, isData);
    checkOptions('writeFile', options, { mode: is.wholeNumber, user: is.user, attributes: is.labels });
    const first = { ...options, ...this.at(path), more: true };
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

  async stat(path: string, options: { followLinks?: boolean; details?: boolean } = {}): Promise<FileInfo> {
    checkOptions('stat', options, { followLinks: is.boolean, details: is.boolean });
    return present((await this.link.api.files.statFile({ ...options, computerId: this.computerId, path })).file);
  }

  /** With a `depth` above 1, each folder is followed by what it holds. */
  async list(path = '', options: { depth?: number; details?: boolean } = {}): Promise<FileInfo[]> {
    checkOptions('list', options, { depth: is.wholeNumber, details: is.boolean });
    return retrying(this.link.retryForMs, async () => {
      const all: FileInfo[] = [];
      for await (const { files } of this.link.api.files.listFolder({ ...options, computerId: this.computerId, path }))
        all.push(...files);
      return all;
    });
  }

  /** It always makes missing parents, so `recursive` changes nothing. */
  async makeFolder(path: string, options: { recursive?: true; user?: User } = {}): Promise<void> {
    checkOptions('makeFolder', options, { recursive: kind('true', (value) => value === true), user: is.user });
    await this.link.api.files.makeFolder({ ...this.at(path), user: options.user });
  }

  async move(path: string, target: string, options: { overwrite?: boolean; user?: User } = {}): Promise<void> {
    checkOptions('move', options, { overwrite: is.boolean, user: is.user });
    await this.link.api.files.moveFile({ ...options, ...this.at(path), target });
  }

  async remove(path: string, options: { recursive?: boolean } = {}): Promise<void> {
    checkOptions('remove', options, { recursive: is.boolean });
    await this.link.api.files.removeFile({ ...options, ...this.at(path) });
  }

  async setMode(path: string, mode: number, options: NoOptions = {}): Promise<void> {
    check('mode', mode, is.wholeNumber);
    checkOptions('setMode', options, {});
    await this.link.api.files.setFileMode({ ...this.at(path), mode });
  }

  /** A link that downloads the file as it is by then. Whoever has it can use it, and a request wakes the computer. */
  async fileLink(path: string, options: FileLinkOptions = {}): Promise<CreateFileLinkResponse> {
    checkOptions('fileLink', options, LINK_OPTIONS);
    return this.createLink(path, false, options);
  }

  /** A link that writes the file and cannot read it. It takes a PUT or a form's POST, and shows a browser a form. */
  async uploadLink(path: string, options: UploadLinkOptions = {}): Promise<CreateFileLinkResponse> {
    checkOptions('uploadLink', options, { ...LINK_OPTIONS, maxBytes: is.between(1, Number.MAX_SAFE_INTEGER) });
    return this.createLink(path, true, options);
  }

  /** Resolves once it watches. It ends with an error if the computer stops or the connection breaks. */
  async watchFolder(path = '', options: WatchOptions = {}): Promise<AsyncIterable<WatchFolderResponse>> {
    checkOptions('watchFolder', options, {
      recursive: is.boolean,
      details: is.boolean,
      ignoreNames: is.listOf(is.text),
      signal: is.signal,
    });
    const { signal, ...which } = options;
    const [, changes] = await retrying(this.link.retryForMs, () =>
      firstAndRest(this.link.api.files.watchFolder({ ...which, computerId: this.computerId, path }, { signal })),
    );
    return (async function* () {
      try {
        yield* changes;
      } catch (error) {
        if (!signal?.aborted) throw error;
      }
    })();
  }

  private createLink(
    path: string,
    upload: boolean,
    { lifetimeMs, maxBytes }: UploadLinkOptions,
  ): Promise<CreateFileLinkResponse> {
    const { computerId } = this;
    return this.link.api.links.createFileLink({ computerId, path, upload, maxBytes, lifetime: durationOf(lifetimeMs) });
  }

  private file(path: string): Read {
    return (range) => this.link.api.files.readFile({ ...range, computerId: this.computerId, path });
  }

  private at(path: string): { computerId: string; turnId: string; path: string } {
    return { computerId: this.computerId, turnId: this.turnId, path };
  }
}
