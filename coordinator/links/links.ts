import { posix } from 'node:path';
import { type LinkedFile, type Purpose, subjectOf } from '../../gateway/grant.js';
import { LongPolls } from '../../gateway/long-polls.js';
import type { Refusal, Site } from '../../gateway/visit.js';
import { previewUrl } from '../../gateway/web/hosts.js';
import { ComputerState } from '../../shared/api.js';
import type { Clock } from '../../shared/clock.js';
import type { Computer } from '../computers/computer.js';
import type { Directory } from '../computers/registry.js';
import { computerIdIn, readGrant, signGrant, type TimedGrant } from './grant.js';

/** How long an open viewer may be cut off and still come back by itself. */
const TICKET_MS = 24 * 3_600_000;
const RECOGNISED_EPOCHS = 16;

export interface LinkSettings extends Site {
  key: string;
  lifetimeMs: number;
}

/** A link that was found genuine. */
export interface Admitted {
  computer: Computer;
  grant: TimedGrant;
  epoch: number;
  subject?: string;
}

/** Gives out links, and decides which are still valid. */
export class Links {
  private readonly polls = new WeakMap<Computer, LongPolls>();

  constructor(
    readonly settings: LinkSettings,
    private readonly clock: Clock,
    private readonly registry: Directory,
  ) {}

  /**
   * A preview's token is its origin, so the time is rounded up to a step of the lifetime: links given out close
   * together are then the same, and share cookies and storage. A lifetime that a caller asks for is kept to the second.
   */
  expiry(askedMs?: number): Date {
    const { lifetimeMs } = this.settings;
    const stepMs = askedMs ? 1000 : 1000 * Math.ceil(lifetimeMs / 4000);
    return new Date(Math.ceil((this.clock.now() + (askedMs ?? lifetimeMs)) / stepMs) * stepMs);
  }

  url(computer: Computer, purpose: Purpose, expiry: Date, port = 0): string {
    const { publicUrl } = this.settings;
    const token = this.token(computer, purpose, expiry, port);
    if (purpose === 'preview') return previewUrl(token, this.settings).href;
    if (purpose === 'cdp') return new URL(`cdp/${token}`, publicUrl).href.replace(/^http/, 'ws');
    return new URL(`screen/${token}`, publicUrl).href;
  }

  /** It ends in the file's name, for programs that name a download by its URL. Nothing here reads that part. */
  fileUrl(computer: Computer, purpose: Purpose, expiry: Date, file: LinkedFile): string {
    const subject = subjectOf(file);
    // A chat would take punctuation for the link's end, or for Markdown.
    const name = posix.basename(file.path).replace(/\0..|[^\p{L}\p{M}\p{N}.-]|\.$/gu, '_');
    const token = this.token(computer, purpose, expiry, 0, subject);
    return new URL(`file/${token}/${subject}/${name}`, this.settings.publicUrl).href;
  }

  /** A token with which an open viewer reconnects after its link has expired. */
  ticket({ grant, epoch, subject }: Admitted): string {
    const expiresAt = Math.ceil((this.clock.now() + TICKET_MS) / 1000);
    return signGrant(this.settings.key, { ...grant, ticket: true, expiresAt }, epoch, subject);
  }

  async admit(token: string, subject: string): Promise<Admitted | Refusal> {
    const refusal = (refused: Refusal['refused']): Refusal => ({
      refused,
      locale: this.computerOf(token, subject)?.row.locale,
    });
    const id = computerIdIn(token);
    // Only a genuine link brings an archived computer into memory.
    const row = this.registry.find(id)?.row ?? (await this.registry.archivedRow(id));
    const epoch = row?.linkEpoch ?? 0;
    const grant = row && row.state !== ComputerState.DISCARDED && readGrant(this.settings.key, token, epoch, subject);
    if (!grant) return refusal('invalid');
    if (grant.expiresAt * 1000 <= this.clock.now()) return refusal('expired');
    const computer = await this.registry.recall(id);
    return computer && !hasEnded({ computer, epoch }) ? { computer, grant, epoch, subject } : refusal('invalid');
  }

  /** A token's computer, even if the token was lately revoked or has expired. A forged one has none. */
  computerOf(token: string, subject: string): Computer | undefined {
    const computer = this.registry.find(computerIdIn(token));
    const linkEpoch = computer?.row.linkEpoch ?? 0;
    for (let epoch = linkEpoch; epoch >= Math.max(0, linkEpoch - RECOGNISED_EPOCHS); epoch--)
      if (readGrant(this.settings.key, token, epoch, subject)) return computer;
    return undefined;
  }

  longPollsOf(computer: Computer): LongPolls {
    const polls = this.polls.get(computer) ?? new LongPolls();
    this.polls.set(computer, polls);
    return polls;
  }

  private token({ row }: Computer, purpose: Purpose, expiry: Date, port: number, subject = ''): string {
    const grant = { computerId: row.id, purpose, port, ticket: false, expiresAt: expiry.getTime() / 1000 };
    return signGrant(this.settings.key, grant, row.linkEpoch ?? 0, subject);
  }
}

/** The link was revoked, or its computer discarded. */
export function hasEnded({ computer, epoch }: Pick<Admitted, 'computer' | 'epoch'>): boolean {
  return computer.discarded || (computer.row.linkEpoch ?? 0) !== epoch;
}
