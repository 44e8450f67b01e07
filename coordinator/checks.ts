// What a request may hold. No message here repeats an environment value.
import { toMs } from '../shared/clock.js';
import { CasuloError, quoted } from '../shared/errors.js';
import { EVENT_TYPES, isWanted } from '../shared/events.js';
import { nameToBytes } from '../shared/file-names.js';
import type { Duration } from '../shared/generated/google/protobuf/duration.js';
import { LIMITS } from '../shared/limits.js';
import type { Page } from './store/store.js';

const DEFAULT_PAGE_SIZE = 100;
const LONGEST_LIFETIME_MS = 100 * 366 * 86_400_000;

export function invalid(message: string): CasuloError {
  return new CasuloError('INVALID_ARGUMENT', message);
}

export function checkOptionalText(field: string, text: string, maxBytes: number = LIMITS.idBytes): void {
  const bytes = Buffer.byteLength(text);
  if (bytes > maxBytes) throw invalid(`${field} has ${bytes} bytes, and the limit is ${maxBytes}.`);
  // The command passes on such a byte in its arguments as it would in a path: behind a NUL.
  if (text.includes('\0')) throw invalid(`${field} holds a NUL character, or a byte that is not UTF-8.`);
}

/** The limit is on the bytes that it stands for. */
export function checkOptionalPath(field: string, path: string): void {
  // No path within the limit is longer than this when written.
  const bytes = path.length > 3 * LIMITS.pathBytes ? Buffer.from(path) : nameToBytes(path);
  if (bytes.length > LIMITS.pathBytes)
    throw invalid(`${field} has ${bytes.length} bytes, and the limit is ${LIMITS.pathBytes}.`);
  if (bytes.includes(0))
    throw invalid(`${field} holds a NUL character. One may only stand before a byte from 80 to ff, as in "\\u0000e8".`);
}

export function checkPath(field: string, path: string): void {
  if (path === '') throw invalid(`${field} is empty.`);
  checkOptionalPath(field, path);
}

export function checkText(field: string, text: string, maxBytes?: number): string {
  if (text === '') throw invalid(`${field} is empty.`);
  checkOptionalText(field, text, maxBytes);
  return text;
}

export function checkEnv(field: string, ...maps: Record<string, string>[]): void {
  const entries = maps.flatMap((map) => Object.entries(map));
  if (entries.length > LIMITS.envNames) {
    throw invalid(`There are ${entries.length} variables in ${field}, and the limit is ${LIMITS.envNames}.`);
  }
  let bytes = 0;
  for (const [name, value] of entries) {
    if (!/^[A-Za-z_]\w{0,255}$/.test(name)) {
      // A name with "=" in it is most likely a whole assignment.
      const shown = quoted(name.replace(/=.*/s, '=…'));
      throw invalid(
        `${shown} in ${field} is no variable name: use up to 256 letters, digits and _, with no digit first.`,
      );
    }
    checkOptionalText(`The value of ${name}`, value, LIMITS.envValueBytes);
    bytes += name.length + Buffer.byteLength(value);
  }
  if (bytes > LIMITS.envBytes)
    throw invalid(`There are ${bytes} bytes in ${field}, and the limit is ${LIMITS.envBytes}.`);
}

export function checkLabels(field: string, labels: Record<string, string>): void {
  const { count, nameBytes, valueBytes } = LIMITS.labels;
  const entries = Object.entries(labels);
  if (entries.length > count)
    throw invalid(`There are ${entries.length} labels in ${field}, and the limit is ${count}.`);
  for (const [name, value] of entries) {
    checkText(`A name in ${field}`, name, nameBytes);
    if (name.includes('=')) throw invalid(`The name ${quoted(name)} in ${field} holds "=", which ends a name.`);
    checkOptionalText(`The label ${quoted(name)}`, value, valueBytes);
  }
}

export function checkEventTypes(types: string[]): void {
  if (types.length > EVENT_TYPES.length) throw invalid(`types may have at most ${EVENT_TYPES.length} entries.`);
  const unknown = types.find((wanted) => !EVENT_TYPES.some((type) => isWanted(type, [wanted])));
  if (unknown !== undefined)
    throw invalid(`${quoted(unknown)} is no type of event. Give one such as turn.ended, or a group such as turn.*.`);
}

/** The fields that a call changes: those that its mask names or, with none, those that it has set. */
export function fieldsToChange<Path extends string>(mask: string[] | undefined, isSet: Record<Path, unknown>): Path[] {
  const paths = Object.keys(isSet) as Path[];
  if (!mask?.length) return paths.filter((path) => isSet[path]);
  return mask.flatMap((given) => {
    const name = given.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    const named = paths.filter((path) => name === '*' || path === name || path.startsWith(`${name}.`));
    if (named.length > 0 || name === 'id') return named;
    throw invalid(`update_mask names ${quoted(given)}. The fields are ${paths.join(', ')}.`);
  });
}

function pageSizeOf(asked: number): number {
  return Math.min(asked || DEFAULT_PAGE_SIZE, LIMITS.pageSize);
}

export function badPageToken(): CasuloError {
  return invalid('page_token is not one that this call gave out. Leave it empty to start again.');
}

/** One page of a list that is in memory, ordered by id. */
export function pageById<Item>(
  ids: string[],
  { pageSize, pageToken }: Pick<ListRequest, 'pageSize' | 'pageToken'>,
  view: (id: string) => Item,
): { items: Item[]; nextPageToken: string } {
  const toToken = (id: string): string => Buffer.from(`>${id}`).toString('base64url');
  const after = Buffer.from(pageToken, 'base64url').toString().slice(1);
  if (pageToken && toToken(after) !== pageToken) throw badPageToken();
  const rest = ids.filter((id) => id > after).sort();
  const items = rest.slice(0, pageSizeOf(pageSize)).map(view);
  items.length = fitting(items);
  return { items, nextPageToken: items.length < rest.length ? toToken(rest[items.length - 1] ?? '') : '' };
}

/** In milliseconds. */
export function checkTime(field: string, time: Date | undefined): number | undefined {
  if (!time || (time.getTime() >= 0 && time.getUTCFullYear() <= 2200)) return time?.getTime();
  throw invalid(`${field} must be between the years 1970 and 2200.`);
}

/** In milliseconds. */
export function checkLifetime(lifetime: Duration | undefined): number | undefined {
  const ms = lifetime && toMs(lifetime);
  if (ms === undefined || (ms > 0 && ms <= LONGEST_LIFETIME_MS)) return ms;
  throw invalid('lifetime must be above zero, and at most 100 years.');
}

interface ListRequest {
  agentId: string;
  conversationId: string;
  labels?: Record<string, string>;
  pageSize: number;
  pageToken: string;
}

/** Reads one page of a list that is ordered by position. */
export async function readPage<Row extends { position: number }>(
  tenant: string,
  { agentId, conversationId, labels = {}, pageSize, pageToken }: ListRequest,
  read: (page: Page) => Promise<Row[]>,
): Promise<{ rows: Row[]; nextPageToken: string }> {
  checkOptionalText('agent_id', agentId);
  checkOptionalText('conversation_id', conversationId);
  checkLabels('labels', labels);
  if (conversationId && !agentId)
    throw invalid('conversation_id needs agent_id, since it is unique only within an agent.');
  if (!/^\d{0,15}$/.test(pageToken)) throw badPageToken();
  const size = pageSizeOf(pageSize);
  const rows = await read({
    tenant,
    labels,
    agentId: agentId || undefined,
    conversationId: conversationId || undefined,
    before: pageToken ? Number(pageToken) : undefined,
    limit: size + 1,
  });
  const page = rows.slice(0, fitting(rows.slice(0, size)));
  return { rows: page, nextPageToken: page.length < rows.length ? String(page.at(-1)?.position) : '' };
}

/** How many of the items fit in one message. Their JSON is never shorter than their protobuf. */
function fitting(items: unknown[]): number {
  let bytes = 0;
  const over = items.findIndex((item) => (bytes += Buffer.byteLength(JSON.stringify(item))) > LIMITS.messageBytes / 2);
  return over < 0 ? items.length : Math.max(1, over);
}
