// A request that has been let into a running sandbox.
import { posix } from 'node:path';
import { createContextKey, type HandlerContext } from '@connectrpc/connect';
import type { Service } from '../../shared/rpc/definition.js';
import type { LocalStub } from '../api/local.js';

export const HOMES = { user: '/home/user', root: '/root' } as const;
export type User = keyof typeof HOMES;

export interface Entry {
  computerId: string;
  turnId: string;
  user: User;
  /** Aborts when the caller has gone, or the sandbox is paused or killed. */
  signal: AbortSignal;
  /** Casulo's own API, as the key that the sandbox was opened with. With `until`, it outlives the request. */
  api<S extends Service>(service: S, until?: AbortSignal): LocalStub<S>;
  /** Aborts with `until`, or once the sandbox is paused or killed. */
  outliving(until: AbortSignal): AbortSignal;
}

export const ENTRY = createContextKey<Entry | undefined>(undefined);

export function entryOf({ values }: HandlerContext): Entry {
  const entry = values.get(ENTRY);
  if (!entry) throw new Error('the call has not been let into a sandbox');
  return entry;
}

/** In a sandbox, a relative path starts at the user's home. */
export function absolute({ user }: Pick<Entry, 'user'>, path: string): string {
  return posix.resolve(HOMES[user], path.replace(/^~(?=\/|$)/, '.'));
}
