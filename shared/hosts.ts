// Host names, and the patterns that match them.

export interface HostPattern {
  /** In lower case and ASCII. */
  name: string;
  /** It is for the names below that one, and not for that one itself. */
  below: boolean;
  /** 0: none was given. */
  port: number;
}

const NAME_CHARACTERS = 253;

/** In lower case, with at least two labels. The last is no number, so it is never an address. */
export function isHostName(text: string): boolean {
  return text.length <= NAME_CHARACTERS && /^([a-z\d_-]{1,63}\.)+[a-z][a-z\d_-]{0,62}$/.test(text);
}

/** As a lookup, a TLS name or a Host may have it: in any case, and with a final dot. */
export function plainName(text: string): string {
  return text.replace(/[A-Z]/g, (letter) => letter.toLowerCase()).replace(/\.$/, '');
}

/** Whatever the port. */
export function covers({ name, below }: HostPattern, host: string): boolean {
  return below ? host.endsWith(`.${name}`) : host === name;
}

export function formatHost({ name, below = false, port }: Omit<HostPattern, 'below'> & { below?: boolean }): string {
  const host = name.includes(':') && port ? `[${name}]` : name;
  return `${below ? '*.' : ''}${host}${port ? `:${port}` : ''}`;
}
