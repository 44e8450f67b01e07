import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { LIMITS } from '../../shared/limits.js';
import type { TextInput, TextOutcome } from '../../shared/viewer-status.js';
import { callIn, type Visit, type Way } from '../visit.js';
import { paste } from './paste.js';
import { openTunnel, SCREEN_PORT } from './tunnel.js';

/** A page may read a paste more than once. After this, a pasted password is off the screen's clipboard. */
const CLIPBOARD_MS = 10_000;
/** Chromium drops a paste if the clipboard changes just after it has asked for the text. */
const BETWEEN_PASTES_MS = 1000;
const PASTE_TIMEOUT_MS = 30_000;

const upTo = (bytes: number): z.ZodString => z.string().refine((text) => Buffer.byteLength(text) <= bytes);
const Message = z.union([
  z.object({ kind: z.literal('type'), text: upTo(LIMITS.typedBytes) }),
  z.object({ kind: z.literal('paste'), text: upTo(LIMITS.pastedBytes) }),
]);

/** Puts the text that one control link sends on the screen, one text at a time. */
export class TextEntry {
  private busy = false;
  /** Closes the connection that holds the last paste. */
  private clipboard = new AbortController();
  private lastPasteSettled = Promise.resolve();

  constructor(
    private readonly visit: Visit,
    private readonly signal: AbortSignal,
  ) {
    signal.addEventListener('abort', () => this.clipboard.abort());
  }

  /** Throws at once on what the viewer page never sends, after which the connection must close. */
  enter(json: string): Promise<TextOutcome> {
    const { kind, text }: TextInput = Message.parse(JSON.parse(json));
    if (this.busy) throw new Error('the last text is still on its way');
    this.busy = true;
    return callIn(this.visit, (way) => (kind === 'type' ? this.type(way, text) : this.paste(way, text)))
      .catch(() => 'failed' as const)
      .finally(() => (this.busy = false));
  }

  private async type({ inside }: Way, text: string): Promise<TextOutcome> {
    const [{ computerId }, { signal }] = [this.visit.grant, this];
    await inside.act({ computerId, actions: [{ action: { $case: 'type', value: text } }] }, { signal });
    return 'done';
  }

  private async paste(way: Way, text: string): Promise<TextOutcome> {
    await this.lastPasteSettled;
    this.signal.throwIfAborted();
    this.clipboard.abort();
    const clipboard = (this.clipboard = new AbortController());
    const close = (): void => clipboard.abort();
    const timeout = setTimeout(close, PASTE_TIMEOUT_MS);
    let outcome: TextOutcome = 'failed';
    try {
      outcome = await paste(await openTunnel(way, this.visit.grant.computerId, SCREEN_PORT, clipboard.signal), text);
      this.lastPasteSettled = sleep(BETWEEN_PASTES_MS);
      // Typing nothing lets the browser catch up.
      return outcome === 'done' ? await this.type(way, '') : outcome;
    } finally {
      clearTimeout(timeout);
      // A busy page must not get a paste that the person was told it had not taken.
      if (outcome === 'done') setTimeout(close, CLIPBOARD_MS).unref();
      else close();
    }
  }
}
