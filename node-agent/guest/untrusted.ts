// Root in a computer can replace the guest with any program. These are the limits on what a guest may send.
import { CasuloError, type Reason } from '../../shared/errors.js';
import type { WatchResponse } from '../../shared/guest-protocol.js';
import { CHUNK_BYTES, LIMITS } from '../../shared/limits.js';
import type { ChannelOptions } from '../../shared/rpc/channel.js';
import { MIB } from '../../shared/units.js';

const MESSAGE_CHARACTERS = 1000;
const NEWS_ITEMS = 4096;
const OWN_ID_CHARACTERS = 64;

const MOST_BYTES: Record<string, number> = {
  Watch: MIB,
  ListFolder: LIMITS.messageBytes,
  WatchFolder: LIMITS.messageBytes,
  Capture: LIMITS.messageBytes,
  RunCell: LIMITS.messageBytes,
};

/** A guest may give errors about its own files and processes, but never about turns, nodes or tokens. */
const GUEST_REASONS: Reason[] = [
  ...(['INVALID_ARGUMENT', 'UNSUPPORTED', 'LIMIT_EXCEEDED', 'UNAVAILABLE', 'DEADLINE_EXCEEDED'] as const),
  ...([
    'PROCESS_NOT_FOUND',
    'INPUT_CLOSED',
    'BAD_OFFSET',
    'SCREEN_NOT_RUNNING',
    'BROWSER_FAILED',
    'PAGE_NOT_LOADED',
    'PORT_CLOSED',
  ] as const),
  ...(['FILE_NOT_FOUND', 'NOT_A_FILE', 'NOT_A_FOLDER', 'FILE_FAILED', 'FILE_EXISTS', 'FOLDER_NOT_EMPTY'] as const),
  ...(['PERMISSION_DENIED', 'WRITE_INCOMPLETE', 'DISK_FULL'] as const),
];

export const untrusted: NonNullable<ChannelOptions['untrusted']> = {
  mostBytes: (method) => MOST_BYTES[method] ?? 2 * CHUNK_BYTES,
  refusal: ({ reason, message }) =>
    new CasuloError(GUEST_REASONS.includes(reason) ? reason : 'COMPUTER_FAILED', message.slice(0, MESSAGE_CHARACTERS)),
};

/** Throws if no real guest would send it. Leaves out what a command could have made up through a real one. */
export function checkNews(news: WatchResponse): WatchResponse {
  if (Object.values(news).some((items) => Array.isArray(items) && items.length > NEWS_ITEMS))
    throw new Error('too much news');
  const fits = (turnId: string): boolean => Buffer.byteLength(turnId) <= LIMITS.idBytes && !turnId.includes('\0');
  return {
    ...news,
    signalledTurnIds: news.signalledTurnIds.filter(fits),
    pauses: news.pauses.filter(({ id, turnId }) => id.length <= OWN_ID_CHARACTERS && fits(turnId)),
    browserAsks: news.browserAsks.filter(({ id }) => id.length <= OWN_ID_CHARACTERS),
  };
}
