// A server in a computer believes that it is on localhost, and its visitors that it is at the link's origin.
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';

const HOP_BY_HOP = ['connection', 'keep-alive', 'proxy-authorization', 'proxy-connection', 'te', 'upgrade', 'expect'];

export interface Origins {
  /** The link's. */
  outer: URL;
  /** The server's, inside the computer. */
  port: number;
}

function endToEnd(headers: IncomingHttpHeaders): IncomingHttpHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !HOP_BY_HOP.includes(name)));
}

/** Dev servers refuse a host that they do not know, and compare the origin with it. */
export function inward(headers: IncomingHttpHeaders, { outer, port }: Origins): IncomingHttpHeaders {
  const host = `localhost:${port}`;
  const result = { ...endToEnd(headers), host };
  for (const name of ['origin', 'referer'] as const) {
    const value = headers[name];
    if (value === outer.origin || value?.startsWith(`${outer.origin}/`))
      result[name] = `http://${host}${value.slice(outer.origin.length)}`;
  }
  return result;
}

export function outward(headers: IncomingHttpHeaders, { outer, port }: Origins): OutgoingHttpHeaders {
  // The origin is the secret, so a link to another site must not tell it.
  const result: IncomingHttpHeaders = { ...endToEnd(headers), 'referrer-policy': 'same-origin' };
  // Else two previews could both set document.domain to their parent, and so reach each other.
  result['origin-agent-cluster'] = '?1';
  // The visitor's own connection decides how the body is framed.
  delete result['transfer-encoding'];
  const inner = new RegExp(`^http://(localhost|127\\.0\\.0\\.1|0\\.0\\.0\\.0|\\[::1\\]):${port}(?=[/?#]|$)`, 'i');
  if (result.location) result.location = result.location.replace(inner, outer.origin);
  // A cookie for the parent domain would reach every other preview.
  if (result['set-cookie'])
    result['set-cookie'] = result['set-cookie'].map((cookie) => cookie.replace(/;\s*domain\s*=[^;]*/gi, ''));
  return result;
}
