import {
  ReadFileRequest,
  ReadFileResponse,
  StatFileRequest,
  StatFileResponse,
  WriteFileRequest,
  WriteFileResponse,
} from '../../shared/api.js';
import type { FileHandlers } from '../api/file-service.js';
import type { FileCalls } from './transfer.js';

/** A link's visitor has no token, and must not use up its tenant's calls, so these go straight to the handlers. */
export function fileCalls(files: FileHandlers, tenant: string, signal: AbortSignal): FileCalls {
  async function* whole(messages: AsyncIterable<Partial<WriteFileRequest>>): AsyncGenerator<WriteFileRequest> {
    for await (const message of messages) yield WriteFileRequest.fromPartial(message);
  }
  return {
    statFile: async (request) =>
      StatFileResponse.fromPartial(await files.statFile(StatFileRequest.fromPartial(request), signal, { tenant })),
    async *readFile(request) {
      for await (const message of files.readFile(ReadFileRequest.fromPartial(request), signal, { tenant }))
        yield ReadFileResponse.fromPartial(message);
    },
    writeFile: async (messages) =>
      WriteFileResponse.fromPartial(await files.writeFile(whole(messages), signal, { tenant })),
  };
}
