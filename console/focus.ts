/** When the focused control goes, the browser would send a keyboard back to the top of the page. */
export function keepFocusInMain(): void {
  let focused: Element | undefined;
  addEventListener('focusin', ({ target }) => (focused = target as Element));
  new MutationObserver(() => {
    if (focused && (!focused.isConnected || focused.matches(':disabled')))
      document.querySelector('main')?.focus({ preventScroll: true });
  }).observe(document.body, { childList: true, subtree: true, attributeFilter: ['disabled'] });
}
