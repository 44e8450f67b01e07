// Uploads and downloads. An upload goes on while the person looks at another view.
import { FileServiceDefinition, ReadFileRequest, type WriteFileRequest } from '../../shared/api.js';
import { CHUNK_BYTES } from '../../shared/limits.js';
import { TENANT_HEADER } from '../../shared/tenants.js';
import { namedTenant } from '../address.js';
import { api, stub } from '../api.js';
import { Disconnected } from '../connection.js';
import { session } from '../session.js';

/** Each read is a round trip to another of the browser's processes. */
const READ_BYTES = 16 * CHUNK_BYTES;

export interface Upload {
  computerId: string;
  path: string;
  file: File;
  sentBytes: number;
  error?: Error;
  cancel: AbortController;
}

/** Those that wait, run or have failed. On the window, `uploads` fires when they change, and `uploaded` after each. */
export const uploads = new Set<Upload>();
let queue = Promise.resolve();

const changed = (): void => void dispatchEvent(new Event('uploads'));

export function upload(computerId: string, path: string, file: File): void {
  const one: Upload = { computerId, path, file, sentBytes: 0, cancel: new AbortController() };
  // The page may be in another tenant by the time that its turn comes.
  const files = stub(FileServiceDefinition, namedTenant());
  uploads.add(one);
  changed();
  queue = queue.then(async () => {
    const warn = (event: Event): void => event.preventDefault();
    addEventListener('beforeunload', warn);
    try {
      await files.writeFile(messagesOf(one), one.cancel);
      uploads.delete(one);
      dispatchEvent(new Event('uploaded'));
    } catch (error) {
      one.error = error as Error;
    }
    removeEventListener('beforeunload', warn);
    changed();
  });
}

/** Cancels it, if it has not ended. */
export function dismiss(one: Upload): void {
  one.cancel.abort();
  uploads.delete(one);
  changed();
}

async function* messagesOf(one: Upload): AsyncGenerator<Partial<WriteFileRequest>> {
  const { computerId, path, file } = one;
  yield { computerId, path, more: true };
  for (let from = 0; from < file.size; from += READ_BYTES) {
    const bytes = new Uint8Array(await file.slice(from, from + READ_BYTES).arrayBuffer());
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
      yield { data: bytes.subarray(at, at + CHUNK_BYTES), more: true };
      one.sentBytes = from + at + CHUNK_BYTES;
      changed();
    }
  }
  yield { more: false };
}

export async function download(computerId: string, path: string, name: string): Promise<void> {
  const tenant = namedTenant();
  // The browser would only say that a download failed, and not why.
  await api.files.readFile({ computerId, path, length: 0 })[Symbol.asyncIterator]().next();
  const response = await fetch('downloads/', {
    method: 'POST',
    headers: { authorization: session.authorization, ...(tenant && { [TENANT_HEADER]: tenant }) },
    body: ReadFileRequest.encode(ReadFileRequest.fromPartial({ computerId, path })).finish(),
  }).catch(() => Promise.reject(new Disconnected()));
  const text = await response.text();
  if (!response.ok) throw response.status === 403 ? new Error(text) : new Disconnected();
  Object.assign(document.createElement('a'), { href: `downloads/${text}`, download: name }).click();
}
