const TOKEN_KEY = 'casulo-token';

/** Kept for this tab only. `session` fires on the window when it changes. */
export const session = {
  notice: '',
  get token(): string | null {
    return sessionStorage.getItem(TOKEN_KEY);
  },
  get authorization(): string {
    return `Bearer ${encodeURI(this.token ?? '')}`;
  },
  set(token: string | null, notice = ''): void {
    if (token) sessionStorage.setItem(TOKEN_KEY, token);
    else sessionStorage.removeItem(TOKEN_KEY);
    this.notice = notice;
    dispatchEvent(new Event('session'));
  },
};
