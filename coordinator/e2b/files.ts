import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Entry } from './entry.js';
import { unsupported } from './errors.js';

export function serveFiles(entry: Entry, request: IncomingMessage, response: ServerResponse, url: URL): Promise<void> {
  throw unsupported('files');
}
