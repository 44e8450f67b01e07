import type { IncomingMessage } from 'node:http';

export type Route<Name> = [name: Name | undefined, first: string, second: string];

/** The first pattern that matches the request's path, with its groups. */
export function routeOf<Name extends string>(routes: Record<Name, RegExp>, { url = '' }: IncomingMessage): Route<Name> {
  for (const [name, pattern] of Object.entries<RegExp>(routes)) {
    const [found, first = '', second = ''] = pattern.exec(url.split('?')[0] ?? '') ?? [];
    if (found) return [name as Name, first, second];
  }
  return [undefined, '', ''];
}
