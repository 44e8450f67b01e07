import type { Checkpoint, CheckpointRef, Computer, ListChangesResponse, PathChange, Restore } from '../shared/api.js';
import { LIMITS } from '../shared/limits.js';
import { type Link, present } from './api.js';
import { check, checkOptions, invalid, is } from './checks.js';
import { allPages, eachPage } from './pages.js';
import type { Read } from './reading.js';

/** Says which checkpoint. Set exactly one field. */
export type Ref = Partial<CheckpointRef>;

export interface RestoreOptions {
  /** Default: the agent that the checkpoint was taken under. */
  agentId?: string;
  /** Default: the conversation that it was taken in. */
  conversationId?: string;
}

export interface ForkOptions extends RestoreOptions {
  /** A conversation that has no computer. */
  conversationId: string;
}

export interface ChangesOptions {
  /** Only this folder and what it holds. A relative one starts at /workspace. Default: the whole disk. */
  folder?: string;
  /** Default: 1,000. */
  pageSize?: number;
  /** The `nextPageToken` of the page before. */
  pageToken?: string;
}

export interface ListCheckpointsOptions {
  /** Default: every agent's. */
  agentId?: string;
  /** Needs `agentId`. */
  conversationId?: string;
}

export interface UndoResult {
  computer: Computer;
  /** Restoring `{ beforeRestore: restore.id }` takes it back. */
  restore: Restore;
}

export interface RestoreResult {
  computer: Computer;
  /** Undefined if the conversation had no computer, so that nothing was replaced. */
  restore: Restore | undefined;
}

const REF = { name: is.text, beforeTurn: is.text, afterTurn: is.text, beforeRestore: is.text };
const CONVERSATION = { agentId: is.text, conversationId: is.text };

/** Empty fields are allowed, so that a ref from an answer or an event can be passed back. */
function wholeRef(ref: Ref): CheckpointRef {
  if (typeof ref === 'string')
    throw invalid('checkpoint must be { name }, { beforeTurn }, { afterTurn } or { beforeRestore }, not a string.');
  check('checkpoint', ref, is.fields(REF));
  if (Object.values(ref).filter(Boolean).length !== 1)
    throw invalid(`checkpoint must have exactly one of ${Object.keys(REF).join(', ')}.`);
  const { name, beforeTurn, afterTurn, beforeRestore } = ref;
  return {
    name: name ?? '',
    beforeTurn: beforeTurn ?? '',
    afterTurn: afterTurn ?? '',
    beforeRestore: beforeRestore ?? '',
  };
}

export async function undo({ api }: Link, turnId: string): Promise<UndoResult> {
  check('turnId', turnId, is.text);
  const { computer, restore } = await api.checkpoints.undoTurn({ turnId });
  return { computer: present(computer), restore: present(restore) };
}

export async function restore({ api }: Link, ref: Ref, options: RestoreOptions): Promise<RestoreResult> {
  checkOptions('restore', options, CONVERSATION);
  const response = await api.checkpoints.restoreCheckpoint({ ...options, checkpoint: wholeRef(ref) });
  return { computer: present(response.computer), restore: response.restore };
}

export async function fork({ api }: Link, from: string | Ref, options: ForkOptions): Promise<Computer> {
  const checkpoint = wholeRef(typeof from === 'string' ? { afterTurn: from } : from);
  checkOptions('fork', options ?? {}, CONVERSATION);
  check('conversationId', options?.conversationId, is.text);
  return present((await api.checkpoints.forkCheckpoint({ ...options, checkpoint })).computer);
}

export async function changes({ api }: Link, turnId: string, options: ChangesOptions): Promise<ListChangesResponse> {
  check('turnId', turnId, is.text);
  checkOptions('changes', options, { folder: is.text, pageSize: is.wholeNumber, pageToken: is.text });
  return api.checkpoints.listChanges({ ...options, turnId });
}

export async function* eachChange(
  link: Link,
  turnId: string,
  options: Pick<ChangesOptions, 'folder'>,
): AsyncGenerator<PathChange> {
  checkOptions('eachChange', options, { folder: is.text });
  const pages = eachPage((page) => changes(link, turnId, { ...options, ...page }), LIMITS.changesPerPage.most);
  for await (const page of pages) yield* page.changes;
}

export async function listCheckpoints({ api }: Link, options: ListCheckpointsOptions): Promise<Checkpoint[]> {
  checkOptions('listCheckpoints', options, CONVERSATION);
  const pages = await allPages((page) => api.checkpoints.listCheckpoints({ ...options, ...page }));
  return pages.flatMap(({ checkpoints }) => checkpoints);
}

export function checkpointFile({ api }: Link, ref: Ref, path: string): Read {
  return (range) => api.checkpoints.readCheckpointFile({ ...range, checkpoint: wholeRef(ref), path });
}
