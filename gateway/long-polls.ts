/** An event stream connects again after 3 s. */
const POLL_GAP_MS = 5000;
export const REMEMBERED_POLLS = 16;

/** A computer's requests that have lately been waiting a long time. A script that repeats one is long polling. */
export class LongPolls {
  private readonly seenAt = new Map<string, number>();

  note(poll: string, now: number): void {
    this.seenAt.delete(poll);
    this.seenAt.set(poll, now);
    const [oldest = ''] = this.seenAt.keys();
    if (this.seenAt.size > REMEMBERED_POLLS) this.seenAt.delete(oldest);
  }

  recent(now: number): string[] {
    return [...this.seenAt].flatMap(([poll, at]) => (now - at <= POLL_GAP_MS ? poll : []));
  }
}
