// Lets requests into a sandbox: to its commands, files and interpreter, or to one of its ports.
import type { IncomingMessage } from 'node:http';
import { SandboxServiceDefinition } from '../../shared/api.js';
import { toDuration } from '../../shared/clock.js';
import { quoted } from '../../shared/errors.js';
import type { Pass } from '../../shared/rpc/serve.js';
import { onAbort } from '../../shared/signals.js';
import type { Caller } from '../api/gate.js';
import type { LocalApi } from '../api/local.js';
import { USUAL_TIMEOUT_MS } from '../api/sandbox-service.js';
import type { Computer } from '../computers/computer.js';
import type { Core } from '../core.js';
import { type Entry, HOMES, type User } from './entry.js';
import { Refusal } from './errors.js';
import type { Keys } from './keys.js';

/** The SDKs take a 502 to mean that a sandbox does not run. The first words are E2B's own, which programs compare. */
const notFound = (sandboxId: string): Refusal => new Refusal(502, 'The sandbox was not found', { sandboxId });

function notRunning({ row: { sandbox, conversationId: sandboxId }, discarded }: Computer): Refusal {
  const why = sandbox?.interruption ?? 'The sandbox is paused.';
  return discarded
    ? notFound(sandboxId)
    : new Refusal(502, `${why} Connect to the sandbox to resume it.`, { sandboxId });
}

export class Inside {
  constructor(
    private readonly core: Core,
    private readonly local: LocalApi,
    private readonly keys: Keys,
  ) {}

  async find(sandboxId: string): Promise<Computer> {
    const computer = await this.core.sandboxes.find(sandboxId);
    if (!computer) throw notFound(sandboxId.slice(0, 100));
    return computer;
  }

  /** By its access token, or for a file by its signature. */
  async admit(sandboxId: string, { method, headers }: IncomingMessage, url: URL): Promise<[Computer, Pass<Caller>]> {
    const computer = sandboxId ? await this.find(sandboxId) : undefined;
    if (url.pathname === '/files' && url.searchParams.has('signature') && !headers['x-access-token'])
      return this.keys.admitSigned(computer, {
        operation: method === 'POST' ? 'write' : 'read',
        query: url.searchParams,
      });
    if (!computer) throw new Refusal(400, 'The request names no sandbox. Send its id in E2b-Sandbox-Id.');
    // The SDKs send no access token with these, which run no code.
    if (/^\/contexts\b/.test(url.pathname) && !headers['x-access-token']) {
      this.keys.admitTraffic(computer, headers);
      return [computer, this.keys.admitOwner(computer)];
    }
    return [computer, this.keys.admitAccess(computer, headers['x-access-token'])];
  }

  /** Returns its turn's id. One that is paused is resumed, if it was made so and there is a caller to do that as. */
  async requireRunning(computer: Computer, caller?: () => Caller, signal?: AbortSignal): Promise<string> {
    const { sandbox, conversationId: sandboxId } = computer.row;
    if (!sandbox?.turnId && sandbox?.autoResume && caller && signal) {
      const timeout = toDuration(Math.max(sandbox.timeoutMs, USUAL_TIMEOUT_MS));
      await this.local.stub(SandboxServiceDefinition, caller(), signal).resumeSandbox({ sandboxId, timeout });
    }
    const { turnId } = computer.row.sandbox ?? {};
    if (turnId) return turnId;
    throw notRunning(computer);
  }

  /** Aborts `call` once the sandbox is paused or killed. */
  cutAtEnd(computer: Computer, call: AbortController, cut?: () => void): void {
    const over = (): boolean => computer.row.sandbox?.endAt === undefined;
    void computer.changed.until(over, call.signal).then((ended) => {
      if (!ended) return;
      cut?.();
      call.abort(notRunning(computer));
    });
  }

  entry(computer: Computer, caller: Caller, turnId: string, user: () => User, signal: AbortSignal): Entry {
    const outliving = (until: AbortSignal): AbortSignal => {
      const call = new AbortController();
      if (until.aborted) call.abort();
      onAbort(until, () => call.abort(), call.signal);
      this.cutAtEnd(computer, call);
      return call.signal;
    };
    return {
      ...{ computerId: computer.row.id, turnId, signal, outliving },
      // Refused only when it is read, so that a Connect call gets the refusal in its own shape.
      get user() {
        return user();
      },
      api: (service, until = signal) => this.local.stub(service, caller, until === signal ? signal : outliving(until)),
    };
  }
}

/** A signed URL has it in its query, where the signature covers it. */
export function userOf({ headers }: IncomingMessage, { pathname, searchParams }: URL): User {
  const basic = /^basic +(.*)$/i.exec(headers.authorization ?? '')?.[1] ?? '';
  const name = (pathname === '/files' ? searchParams.get('username') : atBasic(basic)) || 'user';
  if (Object.hasOwn(HOMES, name)) return name as User;
  throw new Refusal(401, `There is no user ${quoted(name)} to act as. A sandbox has "user" and "root".`);
}

const atBasic = (credentials: string): string | undefined =>
  Buffer.from(credentials, 'base64').toString().split(':')[0];
