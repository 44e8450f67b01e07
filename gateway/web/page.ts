import { readFileSync } from 'node:fs';
import type { ServerResponse } from 'node:http';
import { extname } from 'node:path';
import { packagePath } from '../../shared/package-root.js';
import { NOT_FOUND } from './notice.js';

const TYPES: Record<string, string> = { '.html': 'text/html', '.js': 'text/javascript', '.css': 'text/css' };

/** A bundled page's files. They are read once, so an upgrade on disk cannot mix two versions. */
export class Page {
  private readonly files: Map<string, Buffer>;

  constructor(
    folder: string,
    names: string[],
    private readonly policy: string,
  ) {
    this.files = new Map(names.map((name) => [name, readFileSync(packagePath(`${folder}/${name}`))]));
  }

  send(response: ServerResponse, name: string): void {
    const body = this.files.get(name);
    if (!body) throw NOT_FOUND;
    response.writeHead(200, {
      'content-type': `${TYPES[extname(name)]}; charset=utf-8`,
      'cache-control': 'no-cache',
      'content-security-policy': this.policy,
      'referrer-policy': 'no-referrer',
      'x-content-type-options': 'nosniff',
    });
    response.end(body);
  }
}
