// E2B's watches of a folder, streamed or polled.
import { randomUUID } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { ChangeKind, type FileChange, FileServiceDefinition, FileType } from '../../shared/api.js';
import type { Clock } from '../../shared/clock.js';
import { Condition } from '../../shared/condition.js';
import { CasuloError } from '../../shared/errors.js';
import { type Change, ChangeSchema, ChangeType, type Watch } from '../../shared/generated/e2b/filesystem_pb.js';
import { LIMITS } from '../../shared/limits.js';
import { cancelled } from '../../shared/rpc/status.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import { MIB } from '../../shared/units.js';
import { absolute, type Entry } from './entry.js';
import { Refusal } from './errors.js';
import { bytesOf, itemOf } from './file-items.js';

/** Past this, changes wait in the computer, which has a limit of its own. */
const BACKLOG_BYTES = MIB;
const UNPOLLED_MS = 3_600_000;
/** A program polls straight after its own write, and the computer tells of changes in rounds. So a poll awaits a lull. */
const LULL = { ms: 120, tries: 4 };

/** Resolves once the folder is watched. */
export async function watch(entry: Entry, request: Watch, until?: AbortSignal): Promise<AsyncIterable<Change>> {
  const { computerId } = entry;
  const { recursive, includeEntry } = request;
  const path = absolute(entry, request.path);
  const files = entry.api(FileServiceDefinition, until);
  const [, messages] = await firstAndRest(files.watchFolder({ computerId, path, recursive, details: true }));
  async function* changes(): AsyncGenerator<Change> {
    for await (const message of messages) {
      // E2B has no event that says so.
      if (message.overflowed)
        throw new CasuloError(
          'LIMIT_EXCEEDED',
          'Changes came faster than they were read, and some were lost. Watch again.',
        );
      for (const change of message.changes) {
        const item = includeEntry && change.file ? itemOf(change.file) : undefined;
        for (const type of typesOf(change)) yield create(ChangeSchema, { name: change.path || '.', type, entry: item });
      }
    }
  }
  return changes();
}

/** E2B passes on the kernel's events, in which a new file is created empty and then written. */
function typesOf({ kind, moved, permissionsOnly, file }: FileChange): ChangeType[] {
  if (kind === ChangeKind.REMOVED) return [moved ? ChangeType.EVENT_TYPE_RENAME : ChangeType.EVENT_TYPE_REMOVE];
  if (moved) return [ChangeType.EVENT_TYPE_CREATE];
  if (kind !== ChangeKind.CREATED) return [permissionsOnly ? ChangeType.EVENT_TYPE_CHMOD : ChangeType.EVENT_TYPE_WRITE];
  const written = file?.type === FileType.FILE && file.sizeBytes > 0;
  return [ChangeType.EVENT_TYPE_CREATE, ...(written ? [ChangeType.EVENT_TYPE_WRITE] : [])];
}

interface Polled {
  changes: Change[];
  bytes: number;
  polledAt: number;
  failure?: Error;
  readonly taken: Condition;
  readonly removed: AbortController;
}

/** Watches that outlast the call that made them. They end when their sandbox is paused or killed. */
export class PolledWatches {
  private readonly byComputer = new Map<string, Map<string, Polled>>();

  constructor(private readonly clock: Clock) {}

  async create(entry: Entry, request: Watch): Promise<string> {
    const { computerId } = entry;
    const own = this.byComputer.get(computerId) ?? new Map<string, Polled>();
    if (own.size >= LIMITS.watchesPerComputer)
      throw new CasuloError('LIMIT_EXCEEDED', `The sandbox already has ${own.size} folders watched. Stop one first.`);
    const [id, removed] = [randomUUID(), new AbortController()];
    const polled: Polled = { changes: [], bytes: 0, polledAt: this.clock.monotonic(), taken: new Condition(), removed };
    this.byComputer.set(computerId, own.set(id, polled));
    const stopChecking = this.clock.every(UNPOLLED_MS / 60, () => {
      if (this.clock.monotonic() - polled.polledAt > UNPOLLED_MS) removed.abort();
    });
    removed.signal.addEventListener('abort', () => {
      stopChecking();
      own.delete(id);
      if (own.size === 0) this.byComputer.delete(computerId);
    });
    try {
      entry.outliving(removed.signal).addEventListener('abort', () => removed.abort());
      void gather(polled, await watch(entry, request, removed.signal));
      // Nobody would learn its id.
      if (entry.signal.aborted) removed.abort();
    } catch (error) {
      removed.abort();
      throw error;
    }
    return id;
  }

  /** The changes since the last call. A failure is told once those before it have been. */
  async poll({ computerId, signal }: Entry, id: string): Promise<Change[]> {
    const polled = this.get(computerId, id);
    for (let tries = 0, seen = -1; tries < LULL.tries && seen < polled.changes.length; tries++) {
      seen = polled.changes.length;
      await this.clock.sleep(LULL.ms, signal);
    }
    // They are kept for a caller who is there to get them.
    if (signal.aborted) throw cancelled();
    if (polled.failure && polled.changes.length === 0) {
      polled.removed.abort();
      throw polled.failure;
    }
    polled.polledAt = this.clock.monotonic();
    polled.bytes = 0;
    polled.taken.notify();
    return polled.changes.splice(0);
  }

  remove(computerId: string, id: string): void {
    this.get(computerId, id).removed.abort();
  }

  private get(computerId: string, id: string): Polled {
    const polled = this.byComputer.get(computerId)?.get(id);
    if (polled) return polled;
    throw new Refusal(
      404,
      'There is no such watcher. One ends when its sandbox is paused, or after an hour with no poll.',
    );
  }
}

async function gather(polled: Polled, changes: AsyncIterable<Change>): Promise<void> {
  const CHANGE_BYTES = 50;
  try {
    for await (const change of changes) {
      polled.changes.push(change);
      polled.bytes += CHANGE_BYTES + change.name.length + (change.entry ? bytesOf(change.entry) : 0);
      if (!(await polled.taken.until(() => polled.bytes < BACKLOG_BYTES, polled.removed.signal))) return;
    }
    polled.failure = new CasuloError('FILE_FAILED', 'The computer ended the watch.');
  } catch (error) {
    polled.failure = error as Error;
  }
}
