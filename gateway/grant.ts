// What a link says. Only the coordinator can tell whether it is genuine.

/** A token holds a purpose's place in this list. */
export const PURPOSES = ['view', 'control', 'cdp', 'preview', 'download', 'upload'] as const;
export type Purpose = (typeof PURPOSES)[number];
export const SCREEN_PURPOSES: Purpose[] = ['view', 'control'];

/** What a link allows. */
export interface Grant {
  computerId: string;
  purpose: Purpose;
  /** For a preview. */
  port: number;
  /** A ticket only lets a viewer that is already open reconnect. */
  ticket: boolean;
}

/** What a link to a file is for. It is too long for the token, so it travels beside it, as the token's subject. */
export interface LinkedFile {
  path: string;
  /** For an upload. */
  maxBytes: number;
}

export function looksLikeToken(text: string): boolean {
  return /^[a-z2-7]{56}$/.test(text);
}

export function subjectOf({ path, maxBytes }: LinkedFile): string {
  return Buffer.from(`${maxBytes} ${path}`).toString('base64url');
}

export function fileIn(subject: string): LinkedFile {
  const text = Buffer.from(subject, 'base64url').toString();
  return { maxBytes: parseInt(text), path: text.slice(text.indexOf(' ') + 1) };
}
