// What the daemons, the guest and the viewer agree on about a computer's browser.

/** The screen's name in RFB while its browser is gone. */
export const BROWSER_CLOSED = 'casulo:browser-closed';

/** The variables for time zone, languages and proxy. A browser runs untrusted code, so it is given no others. */
export function browserVariables(env: Record<string, string>): Record<string, string> {
  const wanted = /^(TZ|LANG|LANGUAGE|LC_[A-Z]+|[a-z]+_proxy|[A-Z]+_PROXY)$/;
  return Object.fromEntries(Object.entries(env).filter(([name, value]) => wanted.test(name) && !value.includes('\0')));
}
