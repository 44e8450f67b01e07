// What people type as the value of a flag. Each parser throws a sentence that says what it takes.
import { readFileSync } from 'node:fs';
import { InvalidArgumentError } from 'commander';
import ms, { type StringValue } from 'ms';
import { errnoOf, SetupError } from '../shared/errors.js';
import { LIMITS } from '../shared/limits.js';
import { type Endpoint, parseEndpoint } from '../shared/rpc/listen.js';
import { TENANT_ID, TENANT_ID_RULE } from '../shared/tenants.js';
import { MIB } from '../shared/units.js';

const LONGEST_MS = ms('100y');
const LEAST_NODE_MEMORY = 512 * MIB;

export function duration(text: string): number {
  // The library would read a bare number as milliseconds, which is rarely what was meant.
  const value = /[a-z]$/i.test(text.trim()) ? ms(text.trim() as StringValue) : NaN;
  if (value >= 1 && value <= LONGEST_MS) return Math.round(value);
  throw new InvalidArgumentError('Give a duration with its unit, such as 500ms, 90s, 10m or 7d, of at most 100 years.');
}

/** Binary units, however they are spelled, as the sizes have them. */
function amountOf(text: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?$/.exec(text.trim().toLowerCase()) ?? [];
  const value = Math.floor(Number(amount) * 1024 ** (unit ? 'kmgt'.indexOf(unit) + 1 : 0));
  return Number.isSafeInteger(value) ? value : NaN;
}

export function memory(text: string): number {
  if (amountOf(text) >= LEAST_NODE_MEMORY) return amountOf(text);
  throw new InvalidArgumentError('Give at least 512mb, with its unit, such as 768mb or 16gb.');
}

export function bytes(text: string): number {
  if (amountOf(text) === 0 || amountOf(text) >= MIB) return amountOf(text);
  throw new InvalidArgumentError('Give an amount with its unit, such as 500mb or 20gb.');
}

/** Gathers words that come between commas, or from repeating the flag. */
export function list(text: string, earlier: string[] = []): string[] {
  return [...earlier, ...text.split(',').map((part) => part.trim())];
}

/** Likewise, for a list that "" empties. */
export function entries(text: string, earlier: string[] = []): string[] {
  return text === '' ? earlier : list(text, earlier);
}

export function count(text: string): number {
  if (/^[1-9]\d{0,5}$/.test(text.trim())) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 1 to 999999.');
}

export function wholeNumber(text: string): number {
  if (/^\d{1,6}$/.test(text.trim())) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 0 to 999999.');
}

export function warmCount(text: string): number {
  if (/^\d+$/.test(text.trim()) && Number(text) <= LIMITS.warmComputers) return Number(text);
  throw new InvalidArgumentError(`Give a whole number from 0 to ${LIMITS.warmComputers}.`);
}

/** Empty text stays as it is, and stands for the default. */
export function checkpointCount(text: string): number | '' {
  const { most } = LIMITS.checkpointedTurns;
  if (text === '') return text;
  if (/^\d+$/.test(text.trim()) && Number(text) <= most) return Number(text);
  throw new InvalidArgumentError(`Give a whole number from 0 to ${most}. To name a checkpoint, use --checkpoint.`);
}

/** JetStream allows no more. */
export function replicas(text: string): number {
  if (/^[1-5]$/.test(text.trim())) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 1 to 5.');
}

export function httpUrl(text: string): URL {
  const url = /^https?:\/\/[^?#@]+$/i.test(text.trim()) && URL.canParse(text) ? new URL(text) : undefined;
  if (!url) throw new InvalidArgumentError('Give a URL such as https://casulo.example.com.');
  if (!url.pathname.endsWith('/')) url.pathname += '/';
  return url;
}

export function domain(text: string): string {
  const name = text.trim().toLowerCase().replace(/^\*\./, '');
  if (/^([a-z\d-]{1,63}\.)*[a-z][a-z\d-]{0,62}$/.test(name)) return name;
  throw new InvalidArgumentError('Give a domain such as previews.example.net, with no scheme or port.');
}

export function endpoint(text: string): Endpoint {
  const parsed = parseEndpoint(text.trim());
  if (parsed) return parsed;
  throw new InvalidArgumentError('Give host:port, such as 127.0.0.1:7411 or [::1]:7411.');
}

export function addresses(text: string): string[] {
  const each = text.split(',').map((part) => part.trim());
  if (each.every(parseEndpoint)) return [...new Set(each)];
  throw new InvalidArgumentError(
    'Give host:port with no scheme, or several between commas. An IPv6 host goes in brackets.',
  );
}

export function natsUrl(text: string): string {
  const urls = text.split(',').map((part) => (part.includes('://') ? part.trim() : `nats://${part.trim()}`));
  if (urls.every((url) => URL.canParse(url) && /^(nats|tls):\/\/./.test(url))) return urls.join(',');
  // Commander would repeat the value, which may hold a password.
  throw new SetupError('--nats-url takes a URL such as nats://127.0.0.1:4222, or tls://… for TLS.');
}

export function databaseUrl(text: string): string {
  if (/^postgres(ql)?:\/\//.test(text.trim())) return text.trim();
  throw new SetupError(
    '--database-url takes a URL such as postgres://casulo:PASSWORD@db.example.com/casulo. Leave it out for SQLite.',
  );
}

/** As Casulo prints it, or as `openssl x509 -fingerprint -sha256` does. */
export function fingerprint(text: string): string {
  const digits = text
    .trim()
    .toLowerCase()
    .replace(/^sha256:/, '')
    .replaceAll(':', '');
  if (/^[\da-f]{64}$/.test(digits)) return `sha256:${digits}`;
  throw new InvalidArgumentError('Give "sha256:" and 64 hex digits, as the join command has them.');
}

export function readableFile(path: string): string {
  try {
    readFileSync(path);
    return path;
  } catch (error) {
    throw new InvalidArgumentError(`The file cannot be read (${errnoOf(error)}).`);
  }
}

export function nonEmpty(text: string): string {
  if (text) return text;
  throw new InvalidArgumentError('It is empty.');
}

export function tenantId(text: string): string {
  if (TENANT_ID.test(text)) return text;
  throw new InvalidArgumentError(TENANT_ID_RULE);
}

/** Gathers NAME=value. */
export function labels(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value = ''] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined) throw new InvalidArgumentError('Give NAME=value, such as plan=pro.');
  if (Object.hasOwn(earlier, name)) throw new InvalidArgumentError('A label has one value, so give each name once.');
  return { ...earlier, [name]: value };
}

/** Gathers NAME=value. A bare NAME takes its value from the environment, which keeps it off the command line. */
export function variables(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [name = '', ...rest] = text.split('=');
  const value = rest.length > 0 ? rest.join('=') : process.env[name];
  if (value === undefined) throw new InvalidArgumentError('Give NAME=value, or the name of a variable that is set.');
  return { ...earlier, [name]: value };
}
