// Waiting for the object store. None of these calls has a deadline of its own, since a large disk takes many minutes.
import type { Computer, Retrieval } from '../shared/api.js';
import { systemClock as clock } from '../shared/clock.js';
import { CasuloError, hasReason, messageOf } from '../shared/errors.js';
import type { CallOptions } from '../shared/rpc/channel.js';
import { type Link, present } from './api.js';
import { checkOptions, is, type Kind } from './checks.js';
import { retrying } from './retry.js';

const PROGRESS = { firstMs: 250, everyMs: 1000 };
const PROBLEM_MS = 1000;
/** A timer that is set for longer fires at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface WaitOptions {
  /** Ends the wait with CANCELLED. The work goes on. */
  signal?: AbortSignal;
  /** Ends the wait with DEADLINE_EXCEEDED. Default: no limit. */
  timeoutMs?: number;
}

export interface RetrieveOptions extends WaitOptions {
  /** If its host is lost with finished work that was not saved, go on without that work. */
  acceptLoss?: boolean;
  /** Called about once a second while the computer is on its way from the object store. */
  onRetrieval?: (progress: Retrieval) => unknown;
}

const WAIT = { signal: is.signal, timeoutMs: is.milliseconds };

export const isWaitForSave: Kind = (value, field) =>
  (typeof value === 'object' ? is.fields(WAIT) : is.boolean)(value, field);

export async function save(link: Link, computerId: string, options: WaitOptions): Promise<Computer> {
  checkOptions('save', options, WAIT);
  return waitFor(link, computerId, 'The computer was not saved', options, (call) =>
    link.api.computers.saveComputer({ computerId }, call),
  );
}

export async function turnSaved(
  link: Link,
  computerId: string,
  turnId: string,
  options: WaitOptions,
): Promise<Computer> {
  checkOptions('saved', options, WAIT);
  return waitFor(link, computerId, 'The turn was not saved', options, (call) =>
    retrying(Infinity, () => link.api.computers.saveComputer({ computerId, turnId }, call), call.signal),
  );
}

export async function archive(link: Link, computerId: string, options: WaitOptions): Promise<Computer> {
  checkOptions('archive', options, WAIT);
  return waitFor(link, computerId, 'The computer was not archived', options, (call) =>
    link.api.computers.archiveComputer({ computerId }, call),
  );
}

export async function retrieve(link: Link, computerId: string, options: RetrieveOptions): Promise<Computer> {
  checkOptions('retrieve', options, { ...WAIT, acceptLoss: is.boolean, onRetrieval: is.callback });
  const { computers } = link.api;
  const { acceptLoss, onRetrieval } = options;
  return withProgress(
    waitFor(link, computerId, 'The computer was not retrieved', options, (call) =>
      computers.retrieveComputer({ computerId, acceptLoss }, call),
    ),
    async (call) => (await computers.getComputer({ computerId }, call)).computer,
    onRetrieval,
  );
}

/** Until the work is over, passes on how far the computer's retrieval has come. That never fails the work. */
export async function withProgress<T>(
  work: Promise<T>,
  look: (call: CallOptions) => Promise<Computer | undefined>,
  onRetrieval: RetrieveOptions['onRetrieval'],
): Promise<T> {
  if (!onRetrieval) return work;
  const over = new AbortController();
  const { signal } = over;
  const report = async (): Promise<void> => {
    for (await clock.sleep(PROGRESS.firstMs, signal); !signal.aborted; await clock.sleep(PROGRESS.everyMs, signal)) {
      const computer = await look({ signal }).catch(() => undefined);
      if (computer?.retrieval && !signal.aborted) await onRetrieval(computer.retrieval);
    }
  };
  report().catch((error: unknown) => process.emitWarning(`onRetrieval threw: ${messageOf(error)}`));
  return work.finally(() => over.abort());
}

/** The time limit spans the call's retries. */
async function waitFor(
  link: Link,
  computerId: string,
  failure: string,
  { signal, timeoutMs }: WaitOptions,
  attempt: (call: CallOptions) => Promise<{ computer: Computer | undefined }>,
): Promise<Computer> {
  const over = new AbortController();
  const stop = (): void => over.abort();
  const limitMs = timeoutMs ?? Infinity;
  const timer = limitMs <= LONGEST_TIMER_MS ? setTimeout(stop, limitMs) : undefined;
  signal?.addEventListener('abort', stop);
  if (signal?.aborted) stop();
  try {
    return present((await attempt({ signal: over.signal })).computer);
  } catch (error) {
    if (!over.signal.aborted || signal?.aborted || !hasReason(error, 'CANCELLED')) throw error;
    const problem = await problemOf(link, computerId);
    throw new CasuloError('DEADLINE_EXCEEDED', `${failure} within ${limitMs} ms. ${problem}`.trim());
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', stop);
  }
}

async function problemOf({ api }: Link, computerId: string): Promise<string> {
  const signal = AbortSignal.timeout(PROBLEM_MS);
  const answer = await api.computers.getComputer({ computerId }, { signal }).catch(() => undefined);
  return answer?.computer?.save?.problem ?? '';
}
