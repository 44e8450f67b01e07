import { LIMITS } from '../shared/limits.js';
import { STATUS_EVERY_MS, type TextInput } from '../shared/viewer-status.js';
import type { PictureSocket, Pointer } from './picture-socket.js';

export type Input =
  | { kind: 'chord'; keysyms: number[] }
  /** `moves`: no button has changed. */
  | { kind: 'pointer'; pointer: Pointer; modifiers: number[]; moves: boolean }
  | TextInput;

export interface Problem {
  phrase: 'tooLong' | 'onlyText' | 'ignored' | 'failed' | 'notSent';
  /** The paste that was ignored. */
  text?: string;
}

/** Where input can go: `away` while the computer wakes or the page reconnects, and `gone` if there is no screen. */
export type Route = PictureSocket | 'away' | 'gone';

/** Later than this, a click would land on a page that the person may not have seen. */
const PATIENCE_MS = 30_000;
/** A cut connection may go unnoticed for this long. */
const UNNOTICED_MS = 4 * STATUS_EVERY_MS;
const MAX_WAITING = 10_000;

/**
 * All of a person's input, in the order in which it was made. Once a part is lost, nothing more goes until the person
 * has seen the problem, since an Enter would submit half a password.
 */
export class InputQueue {
  problem?: Problem;
  private waiting: { input: Input; at: number }[] = [];
  /** When the text that is on its way was made. */
  private enteringSince?: number;
  private lastSent?: { socket: PictureSocket; at: number };
  private inDoubt = false;

  constructor(
    private readonly route: () => Route,
    private readonly onChange: () => void,
  ) {}

  /** How long the oldest input has been waiting. Undefined if all has gone. */
  get delayMs(): number | undefined {
    const since = this.enteringSince ?? this.waiting[0]?.at;
    return since === undefined ? undefined : performance.now() - since;
  }

  add(input: Input): void {
    const route = this.route();
    if (this.problem || route === 'gone') return;
    if (input.kind === 'paste' && new Blob([input.text]).size > LIMITS.pastedBytes)
      return this.fail({ phrase: 'tooLong' });
    if (this.waiting.length >= MAX_WAITING) return this.fail({ phrase: 'notSent' });
    if (route === 'away' && onlyHovers(input)) return;
    const last = this.waiting.at(-1)?.input;
    // Each text costs a round trip, so letters that were typed meanwhile go together.
    if (input.kind === 'type' && last?.kind === 'type' && (last.text + input.text).length < LIMITS.typedBytes / 4)
      last.text += input.text;
    else this.waiting.push({ input, at: performance.now() });
    this.advance();
  }

  /** Sends what can go. Call it whenever the route may have changed, and now and then while input waits. */
  advance(): void {
    const route = this.route();
    if (this.lastSent && !this.lastSent.socket.open) {
      this.inDoubt ||= performance.now() - this.lastSent.at < UNNOTICED_MS;
      this.lastSent = undefined;
    }
    if (route === 'gone') this.inDoubt = false;
    if (route === 'gone' || route === 'away') {
      const [first] = this.waiting;
      if (first && (route === 'gone' || performance.now() - first.at > PATIENCE_MS)) this.fail({ phrase: 'notSent' });
      return;
    }
    if (this.inDoubt) return this.fail({ phrase: 'failed' });
    for (let next; this.enteringSince === undefined && (next = this.waiting.shift());) {
      const { input, at } = next;
      if (!onlyHovers(input)) this.lastSent = { socket: route, at: performance.now() };
      if (input.kind === 'chord') route.press(input.keysyms);
      else if (input.kind === 'pointer') route.point(input.pointer, input.modifiers);
      else void this.enter(route, input, at);
    }
  }

  fail(problem: Problem): void {
    this.waiting = [];
    this.inDoubt = false;
    this.lastSent = undefined;
    this.problem = problem;
    this.onChange();
  }

  dismiss(): void {
    this.problem = undefined;
    this.onChange();
  }

  private async enter(socket: PictureSocket, input: TextInput, at: number): Promise<void> {
    this.enteringSince = at;
    const outcome = await socket.enter(input);
    this.enteringSince = undefined;
    if (outcome === 'done') this.advance();
    else this.fail({ phrase: outcome, text: outcome === 'ignored' ? input.text : undefined });
  }
}

function onlyHovers(input: Input): boolean {
  return input.kind === 'pointer' && input.moves && input.pointer.buttons === 0;
}
