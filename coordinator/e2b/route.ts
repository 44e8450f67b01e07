import type { z } from 'zod';
import type { Sandbox } from '../../shared/api.js';
import type { Service } from '../../shared/rpc/definition.js';
import type { LocalStub } from '../api/local.js';

/** A request to E2B's API, whose key has been admitted. */
export interface ApiCall {
  /** The part of the path that stands for `*`. */
  id: string;
  idempotencyKey: string;
  /** Casulo's own API, as that key. */
  api: <S extends Service>(service: S) => LocalStub<S>;
  body: <T>(schema: z.ZodType<T>) => Promise<T>;
  query: <T>(schema: z.ZodType<T>) => T;
  /** What lets that key's holder into the sandbox. */
  accessTo: (sandbox: Sandbox) => Record<string, unknown>;
}

export interface Answer {
  body: unknown;
  status?: number;
  nextToken?: string;
}

/** By method and path, such as "GET /sandboxes/*". No answer is a 204. */
export type Routes = Record<string, (call: ApiCall) => Promise<Answer | void>>;
