import { setMaxListeners } from 'node:events';
import { Condition } from '../../shared/condition.js';
import { CasuloError } from '../../shared/errors.js';
import type { Done, Link, Progress, TransferRequest, TransferResponse } from '../../shared/node-protocol.js';
import type { Job } from '../saves/saves.js';

const OBJECTS_PER_MESSAGE = 5000;

/** One call of SaveService.Transfer, as the job that it carries sees it. */
export class JobStream implements Job {
  readonly signal: AbortSignal;
  private readonly over = new AbortController();
  private readonly changed = new Condition();
  private readonly unsent: TransferResponse['content'][] = [];
  private readonly links = new Map<number, Link>();
  /** Only the latest is sent. */
  private unsentProgress?: Progress;
  private lastId = 0;

  constructor(
    private readonly requests: AsyncIterable<TransferRequest>,
    signal: AbortSignal,
  ) {
    this.signal = AbortSignal.any([signal, this.over.signal]);
    // Each link that is awaited listens to it.
    setMaxListeners(0, this.signal);
  }

  async link(name: string, md5 = ''): Promise<Link> {
    const id = ++this.lastId;
    this.send({ $case: 'linkRequest', value: { id, name, md5 } });
    await this.changed.until(() => this.links.has(id), this.signal);
    const link = this.links.get(id);
    if (!link) throw new CasuloError('CANCELLED', 'The coordinator has ended the job.');
    this.links.delete(id);
    return link;
  }

  progress(doneBytes: number, totalBytes: number): void {
    this.unsentProgress = { doneBytes, totalBytes };
    this.changed.notify();
  }

  needs(name: string, objects: string[]): void {
    for (let at = 0; at < objects.length; at += OBJECTS_PER_MESSAGE)
      this.send({ $case: 'needs', value: { name, objects: objects.slice(at, at + OBJECTS_PER_MESSAGE) } });
  }

  /** The call's responses, which end with the work's result or its error. */
  async *carry(work: Promise<Done>): AsyncGenerator<TransferResponse> {
    let failure: { error: unknown } | undefined;
    work.then(
      (value) => this.send({ $case: 'done', value }),
      (error: unknown) => ((failure = { error }), this.changed.notify()),
    );
    const end = (): void => this.over.abort();
    this.listen().then(end, end);
    try {
      while (await this.changed.until(() => !!(failure ?? this.unsentProgress ?? this.unsent[0]), this.signal)) {
        if (failure && this.signal.aborted) return;
        if (failure) throw failure.error;
        const content = this.unsent.shift() ?? this.takeProgress();
        yield { content };
        if (content?.$case === 'done') return;
      }
    } finally {
      end();
    }
  }

  private takeProgress(): TransferResponse['content'] {
    const value = this.unsentProgress;
    this.unsentProgress = undefined;
    return value && { $case: 'progress', value };
  }

  private async listen(): Promise<void> {
    for await (const { content } of this.requests) {
      if (content?.$case === 'link') this.links.set(content.value.id, content.value);
      this.changed.notify();
    }
  }

  private send(content: TransferResponse['content']): void {
    this.unsent.push(content);
    this.changed.notify();
  }
}
