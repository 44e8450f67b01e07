import { posix } from 'node:path';
import { ComputerState } from '../../shared/api.js';
import type { Clock } from '../../shared/clock.js';
import type { Computer } from '../computers/computer.js';
import type { Directory } from '../computers/registry.js';
import { computerIdIn, type Grant, type LinkedFile, type Purpose, readGrant, signGrant, subjectOf } from './grant.js';

/** How long an open viewer may be cut off and still come back by itself. */
const TICKET_MS = 24 * 3_600_000;
const RECOGNISED_EPOCHS = 16;

export interface LinkSettings {
  key: string;
  /** Where people reach the HTTP listener. */
  publicUrl: URL;
  /** A preview's host is its token, a dot and this. */
  previewDomain: string;
  lifetimeMs: number;
}

/** A link that was accepted. */
export interface Visit {
  computer: Computer;
  grant: Grant;
  epoch: number;
}

/** Gives out links, and decides which are still valid. */
export class Links {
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
    if (purpose === 'preview') return this.previewUrl(token).href;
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

  previewUrl(token: string): URL {
    const url = new URL('/', this.settings.publicUrl);
    url.hostname = `${token}.${this.settings.previewDomain}`;
    return url;
  }

  /** A token with which an open viewer reconnects after its link has expired. */
  ticket({ grant, epoch }: Visit): string {
    const expiresAt = Math.ceil((this.clock.now() + TICKET_MS) / 1000);
    return signGrant(this.settings.key, { ...grant, ticket: true, expiresAt }, epoch);
  }

  async admit(token: string, purposes: Purpose[], subject = ''): Promise<Visit | 'expired' | 'invalid'> {
    const id = computerIdIn(token);
    // Only a genuine link brings an archived computer into memory.
    const row = this.registry.find(id)?.row ?? (await this.registry.archivedRow(id));
    const epoch = row?.linkEpoch ?? 0;
    const grant = row && row.state !== ComputerState.DISCARDED && readGrant(this.settings.key, token, epoch, subject);
    if (!grant || !purposes.includes(grant.purpose)) return 'invalid';
    if (grant.expiresAt * 1000 <= this.clock.now()) return 'expired';
    const computer = await this.registry.recall(id);
    return computer && !hasEnded(computer, epoch) ? { computer, grant, epoch } : 'invalid';
  }

  /** The locale of a token's computer, even if the token was lately revoked or has expired. A forged one learns nothing. */
  localeOf(token: string, subject = ''): string | undefined {
    const { locale, linkEpoch = 0 } = this.registry.find(computerIdIn(token))?.row ?? {};
    for (let epoch = linkEpoch; epoch >= Math.max(0, linkEpoch - RECOGNISED_EPOCHS); epoch--)
      if (readGrant(this.settings.key, token, epoch, subject)) return locale;
    return undefined;
  }

  /** Resolves true once the link is revoked or its computer discarded, or false if the signal aborts first. */
  ended({ computer, epoch }: Visit, signal: AbortSignal): Promise<boolean> {
    return computer.changed.until(() => hasEnded(computer, epoch), signal).finally(computer.follow());
  }

  private token({ row }: Computer, purpose: Purpose, expiry: Date, port: number, subject = ''): string {
    const grant = { computerId: row.id, purpose, port, ticket: false, expiresAt: expiry.getTime() / 1000 };
    return signGrant(this.settings.key, grant, row.linkEpoch ?? 0, subject);
  }
}

const hasEnded = ({ discarded, row }: Computer, epoch: number): boolean => discarded || (row.linkEpoch ?? 0) !== epoch;
