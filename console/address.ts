// All that a page shows is named after the # of its address, as in #/computers?search=hello, so Back and a reload keep it.

function split(): [path: string, query: string] {
  const [path = '', ...query] = location.hash.split('?');
  return [path, query.join('?')];
}

/** The one that the page acts in. Empty: the token's own. */
export function namedTenant(): string {
  return query().get('tenant') ?? '';
}

/** A link that stays in the tenant, unless `asked` names another or, with an empty one, none. */
export function linkWith(asked: Record<string, string>, ...parts: string[]): string {
  const kept = new URLSearchParams(Object.entries({ tenant: namedTenant(), ...asked }).filter(([, value]) => value));
  return `#/${parts.map(encodeURIComponent).join('/')}${kept.size > 0 ? '?' : ''}${kept}`;
}

export function link(...parts: string[]): string {
  return linkWith({}, ...parts);
}

export function pathParts(): string[] {
  try {
    return (split()[0].slice(2) || 'computers').split('/').map(decodeURIComponent);
  } catch {
    return [];
  }
}

export function query(): URLSearchParams {
  return new URLSearchParams(split()[1]);
}

/** Goes there without a step for Back to undo. */
export function replaceAddress(hash: string): void {
  history.replaceState(null, '', hash);
  dispatchEvent(new Event('hashchange'));
}

function replaceQuery(changed: URLSearchParams): void {
  replaceAddress(`${split()[0] || '#/'}${changed.size > 0 ? '?' : ''}${changed}`);
}

/** Any change but one of the page returns to the first page. */
export function changeQuery(name: string, ...values: string[]): void {
  const changed = query();
  for (const gone of [name, 'page']) changed.delete(gone);
  for (const value of values) if (value) changed.append(name, value);
  replaceQuery(changed);
}

/** Adds or removes one of the name's values, and stays on the same page. */
export function toggleQuery(name: string, value: string): void {
  const changed = query();
  if (changed.has(name, value)) changed.delete(name, value);
  else changed.append(name, value);
  replaceQuery(changed);
}

/** Of the page of a list that is shown. Empty for the first. */
export function pageToken(): string {
  return query().getAll('page').at(-1) ?? '';
}
