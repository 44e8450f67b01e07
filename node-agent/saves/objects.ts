// Reads and writes objects for one job, and tries again when the store fails.
import { createHash } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { systemClock as clock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import { fileLinks } from './file-links.js';
import { damaged } from './format.js';
import { httpLinks } from './http-links.js';
import { type Attempt, BadObject, causeOf, type Links, type Wanted } from './links.js';
import type { Job } from './saves.js';

export interface Patience {
  /** The pause before each further try. */
  pausesMs: number[];
  /** How long the store may be silent. */
  stallMs: number;
}

const PATIENCE: Patience = { pausesMs: [100, 500, 2000], stallMs: 30_000 };
/** Each report is a message to the coordinator. */
const REPORT_EVERY_MS = 250;

export class Objects {
  sentBytes = 0;
  /** For the job's progress. 0 if that is not known. */
  totalBytes = 0;
  readonly signal: AbortSignal;
  private doneBytes = 0;
  private reportedAt = -Infinity;

  private constructor(
    private readonly job: Job,
    ended: AbortSignal,
    private readonly patience: Patience,
  ) {
    this.signal = AbortSignal.any([job.signal, ended]);
    setMaxListeners(0, this.signal);
  }

  /** Whatever is still on its way when the work ends is cancelled. */
  static async during<T>(job: Job, work: (objects: Objects) => Promise<T>, patience = PATIENCE): Promise<T> {
    const ended = new AbortController();
    try {
      const objects = new Objects(job, ended.signal, patience);
      const result = await work(objects);
      job.progress(objects.doneBytes, objects.totalBytes);
      return result;
    } catch (error) {
      job.signal.throwIfAborted();
      throw error;
    } finally {
      ended.abort();
    }
  }

  /** Tells of progress, even if no bytes are done yet. */
  advance(bytes = 0): void {
    this.signal.throwIfAborted();
    this.doneBytes += bytes;
    if (clock.monotonic() - this.reportedAt < REPORT_EVERY_MS) return;
    this.reportedAt = clock.monotonic();
    this.job.progress(this.doneBytes, this.totalBytes);
  }

  /** `md5` is in base64. */
  async put(name: string, data: Buffer, md5 = createHash('md5').update(data).digest('base64')): Promise<void> {
    await this.persist(name, md5, (links, attempt) => links.put(attempt, data));
    this.sentBytes += data.length;
  }

  async get(name: string, wanted: Wanted): Promise<Buffer> {
    const data = await this.persist(name, undefined, (links, attempt) => links.get(attempt, wanted));
    if ('length' in wanted && data.length < wanted.length) throw damaged(name, 'is too short');
    return data;
  }

  private async persist<T>(
    name: string,
    md5: string | undefined,
    step: (links: Links, attempt: Attempt) => Promise<T>,
  ): Promise<T> {
    const { signal, patience } = this;
    const onData = (): void => void (signal.aborted || this.advance());
    for (let tries = 0; ; tries++) {
      signal.throwIfAborted();
      const { url, headers } = await this.job.link(name, md5);
      try {
        const attempt = { url: new URL(url), headers, signal, stallMs: patience.stallMs, onData };
        return await step(attempt.url.protocol === 'file:' ? fileLinks : httpLinks, attempt);
      } catch (error) {
        signal.throwIfAborted();
        if (error instanceof BadObject) throw damaged(name, error.message);
        const pauseMs = patience.pausesMs[tries];
        if (pauseMs === undefined) {
          const what = `The object store failed to ${md5 ? 'write' : 'read'} ${name}`;
          throw new CasuloError('STORE_UNAVAILABLE', `${what}: ${causeOf(error)}.`);
        }
        await clock.sleep(pauseMs, signal);
      }
    }
  }
}
