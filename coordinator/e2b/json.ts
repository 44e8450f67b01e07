import type { IncomingMessage, ServerResponse } from 'node:http';
import readBody from 'raw-body';
import { z } from 'zod';
import { messageOf } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { Refusal } from './errors.js';

/** An empty body reads as `{}`. */
export async function readJson<T>(request: IncomingMessage, schema: z.ZodType<T>): Promise<T> {
  const limit = LIMITS.messageBytes;
  const options = { limit, length: request.headers['content-length'], encoding: 'utf8' };
  const text = await readBody(request, options).catch(({ status }: readBody.RawBodyError) => {
    throw status === 413
      ? new Refusal(413, `The request's body is over the limit of ${limit} bytes.`)
      : new Refusal(400, "The request's body was cut short.");
  });
  let given: unknown;
  try {
    given = JSON.parse(text || '{}');
  } catch {
    // The parser's own message quotes the body, which may hold a secret.
    throw new Refusal(400, "The request's body is not JSON.");
  }
  return parsed(given, schema);
}

export function parsed<T>(given: unknown, schema: z.ZodType<T>): T {
  const result = schema.safeParse(given);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const where = z.core.toDotPath(issue?.path ?? []) || 'The request';
  throw new Refusal(400, `${where}: ${issue?.message ?? messageOf(result.error)}`.slice(0, 500));
}

/** With no body, the status is 204. */
export function sendJson(response: ServerResponse, body: unknown, status = 200): void {
  if (body === undefined) return void response.writeHead(204).end();
  const text = JSON.stringify(body);
  const headers = { 'content-type': 'application/json', 'x-content-type-options': 'nosniff' };
  response.writeHead(status, { ...headers, 'content-length': Buffer.byteLength(text) }).end(text);
}
