// The controls that several pages share.
import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { changeQuery, query } from './address.js';
import { Problem } from './parts.js';

const TYPING_MS = 200;

/** Its text is the address's `search`. */
export function SearchBox(props: { 'aria-label': string; placeholder: string; autofocus?: boolean }): VNode {
  const search = query().get('search') ?? '';
  const [typed, setTyped] = useState(search);
  useLayoutEffect(() => setTyped((before) => (before.trim() === search ? before : search)), [search]);
  const flush = (): void =>
    void (typed.trim() !== (query().get('search') ?? '') && changeQuery('search', typed.trim()));
  useLayoutEffect(() => {
    const timer = setTimeout(flush, TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  return (
    <input
      type="search"
      {...props}
      value={typed}
      onInput={({ currentTarget }) => setTyped(currentTarget.value)}
      onChange={flush}
    />
  );
}

/** The address holds the way back: the token of each page after the first, up to this one. */
export function Pager({ next }: { next: string }): VNode | null {
  const tokens = query().getAll('page');
  if (tokens.length === 0 && !next) return null;
  return (
    <nav class="pager" aria-label="Pages">
      <button disabled={tokens.length === 0} onClick={() => changeQuery('page', ...tokens.slice(0, -1))}>
        Previous
      </button>
      <button disabled={!next || tokens.includes(next)} onClick={() => changeQuery('page', ...tokens, next)}>
        Next
      </button>
    </nav>
  );
}

export interface Question {
  /** What will be lost. */
  children: ComponentChildren;
  /** On the button that goes ahead. */
  verb: string;
  action: () => unknown;
}

/** Asks before something that cannot be undone, and stays to say why if that fails. */
export function Confirm({ children, verb, action, onClose }: Question & { onClose: () => void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [{ busy, error }, setOutcome] = useState<{ busy?: boolean; error?: Error }>({});
  useEffect(() => dialog.current?.showModal(), []);
  const close = (): void => dialog.current?.close();
  const goAhead = (): void => {
    setOutcome({ busy: true });
    Promise.resolve(action()).then(close, (failure: Error) => setOutcome({ error: failure }));
  };
  return (
    <dialog class="card" ref={dialog} aria-label={verb} onClose={onClose}>
      <p>{children}</p>
      <Problem error={error} />
      <div class="actions">
        <button type="button" onClick={close}>
          {busy ? 'Close' : 'Cancel'}
        </button>
        <button type="button" class="danger" disabled={busy} onClick={goAhead}>
          {verb}
        </button>
      </div>
    </dialog>
  );
}

/** A button that asks first. With `about`, it is one of many in a list. */
export function ConfirmButton({ label, about, ...question }: Question & { label?: string; about?: string }): VNode {
  const [asking, setAsking] = useState(false);
  return (
    <>
      <button
        type="button"
        class={about ? 'plain' : ''}
        aria-label={about && `${question.verb} ${about}`}
        onClick={() => setAsking(true)}
      >
        {label ?? question.verb}
      </button>
      {asking && <Confirm {...question} onClose={() => setAsking(false)} />}
    </>
  );
}
