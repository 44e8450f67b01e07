import type { LinkSettings } from '../links/links.js';

/** What a request's host has before the domain of previews. Undefined for any other host. */
export function previewLabelOf(
  header: string | undefined,
  { previewDomain, publicUrl }: Pick<LinkSettings, 'previewDomain' | 'publicUrl'>,
): string | undefined {
  const host = (header ?? '').toLowerCase().replace(/\.?(:\d+)?$/, '');
  if (!host.endsWith(`.${previewDomain}`) || host === publicUrl.hostname) return undefined;
  return host.slice(0, -previewDomain.length - 1);
}
