// Which part of E2B's API a request is for. Pure.
import type { IncomingMessage } from 'node:http';
import type { LinkSettings } from '../links/links.js';
import { previewLabelOf } from '../../gateway/web/hosts.js';

export type Target =
  | { is: 'api'; url: URL }
  /** Its id is empty in a signed URL. */
  | { is: 'sandbox'; sandboxId: string; url: URL }
  | { is: 'port'; sandboxId: string; port: number; origin: URL };

/** In E2B, these ports serve a sandbox's commands and files, and its interpreter. */
const OWN_PORTS = [49_983, 49_999];
const API = /^\/e2b(?=[/?]|$)/;
export const SANDBOX_PATHS = /^\/(files|health|execute|contexts|process\.Process|filesystem\.Filesystem)(?=[/?]|$)/;

/** Undefined if it is for none. */
export function targetOf(
  { headers, url: path = '' }: Pick<IncomingMessage, 'headers' | 'url'>,
  { previewDomain, publicUrl }: Pick<LinkSettings, 'previewDomain' | 'publicUrl'>,
): Target | undefined {
  const urlOf = (rest: string): URL => new URL(`http://e2b/${rest.replace(/^\//, '')}`);
  const label = previewLabelOf(headers.host, { previewDomain, publicUrl });
  if (label === undefined) {
    if (API.test(path)) return { is: 'api', url: urlOf(path.replace(API, '')) };
    const sandboxId = String(headers['e2b-sandbox-id'] ?? '');
    return SANDBOX_PATHS.test(path) ? { is: 'sandbox', sandboxId, url: urlOf(path) } : undefined;
  }
  // With only E2B_DOMAIN, an SDK calls these hosts.
  if (label === 'api') return { is: 'api', url: urlOf(path) };
  const [, digits, sandboxId = ''] = /^([1-9]\d{0,4})-([a-z\d]+)$/.exec(label) ?? [];
  const port = Number(digits);
  if (!(port <= 65_535)) return undefined;
  if (OWN_PORTS.includes(port)) return { is: 'sandbox', sandboxId, url: urlOf(path) };
  const origin = new URL('/', publicUrl);
  origin.hostname = `${label}.${previewDomain}`;
  return { is: 'port', sandboxId, port, origin };
}
