import type { Site } from '../visit.js';

/** What a request's host has before the domain of previews. Undefined for any other host. */
export function previewLabelOf(header: string | undefined, { previewDomain, publicUrl }: Site): string | undefined {
  const host = (header ?? '').toLowerCase().replace(/\.?(:\d+)?$/, '');
  if (!host.endsWith(`.${previewDomain}`) || host === publicUrl.hostname) return undefined;
  return host.slice(0, -previewDomain.length - 1);
}

export function previewUrl(token: string, { previewDomain, publicUrl }: Site): URL {
  const url = new URL('/', publicUrl);
  url.hostname = `${token}.${previewDomain}`;
  return url;
}
