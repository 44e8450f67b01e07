// A server in a computer believes that it is on localhost, and its visitors that it is at the link's origin.
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';

const HOP_BY_HOP = ['connection', 'keep-alive', 'proxy-authorization', 'proxy-connection', 'te', 'upgrade', 'expect'];

/** What a front proxy says of the link's origin. Next.js, Rails and Django would compare the rewritten origin with it. */
const FORWARDED = [
  'forwarded',
  'x-scheme',
  ...['host', 'port', 'proto', 'protocol', 'scheme', 'server', 'ssl'].map((name) => `x-forwarded-${name}`),
];

/** These would let a cache in front of Casulo overrule `cache-control`. */
const SHARED_CACHING = ['cdn-cache-control', 'cloudflare-cdn-cache-control', 'surrogate-control', 'x-accel-expires'];

export interface Origins {
  /** The link's origin. */
  outer: URL;
  /** The server's port inside the computer. */
  port: number;
}

/** The length goes last, because Node decodes a `content-disposition` that follows it as UTF-8, and sends it as Latin-1. */
function endToEnd(
  { 'content-length': length, ...headers }: IncomingHttpHeaders,
  dropped: string[],
): IncomingHttpHeaders {
  const kept = Object.entries(headers).filter(([name]) => !HOP_BY_HOP.includes(name) && !dropped.includes(name));
  return { ...Object.fromEntries(kept), ...(length && { 'content-length': length }) };
}

/** A link can be revoked, so a browser must ask each time. Going back, it shows a stored page without asking. */
function caching(
  { 'cache-control': own = '', 'content-type': type = '' }: IncomingHttpHeaders,
  navigated: boolean,
): string {
  const rule = navigated || /no-store/i.test(own) || /html/i.test(type) ? 'no-store' : 'private, no-cache';
  return /no-transform/i.test(own) ? `${rule}, no-transform` : rule;
}

/** Dev servers refuse a host that they do not know, and compare the origin with it. */
export function inward(headers: IncomingHttpHeaders, { outer, port }: Origins): IncomingHttpHeaders {
  const host = `localhost:${port}`;
  const result = { ...endToEnd(headers, FORWARDED), host };
  for (const name of ['origin', 'referer'] as const) {
    const value = headers[name];
    if (value === outer.origin || value?.startsWith(`${outer.origin}/`))
      result[name] = `http://${host}${value.slice(outer.origin.length)}`;
  }
  return result;
}

export function outward(
  headers: IncomingHttpHeaders,
  { outer, port }: Origins,
  asked: IncomingHttpHeaders,
): OutgoingHttpHeaders {
  // The origin is the secret, so a link to another site must not tell it.
  const result: IncomingHttpHeaders = { ...endToEnd(headers, SHARED_CACHING), 'referrer-policy': 'same-origin' };
  // Else two previews could both set document.domain to their parent, and so reach each other.
  result['origin-agent-cluster'] = '?1';
  result['cache-control'] = caching(headers, asked['sec-fetch-mode'] === 'navigate');
  // The visitor's own connection decides how the body is framed.
  delete result['transfer-encoding'];
  const inner = new RegExp(`^http://(localhost|127\\.0\\.0\\.1|0\\.0\\.0\\.0|\\[::1\\]):${port}(?=[/?#]|$)`, 'i');
  if (result.location) result.location = result.location.replace(inner, outer.origin);
  // A cookie for the parent domain would reach every other preview.
  if (result['set-cookie'])
    result['set-cookie'] = result['set-cookie'].map((cookie) => cookie.replace(/;\s*domain\s*=[^;]*/gi, ''));
  return result;
}
