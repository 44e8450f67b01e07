// The controls that several pages share.
import type { ComponentChildren, RefObject, VNode } from 'preact';
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { changeQuery, query } from './address.js';
import { newRequestId } from './api.js';
import { Problem } from './parts.js';

const TYPING_MS = 200;

/** With any other `autocomplete`, a browser fills in the token that it saved. A blank key would keep the old one. */
export function KeyInput(props: { name: string; readOnly?: boolean }): VNode {
  return <input {...props} type="password" autocomplete="new-password" required pattern=".*\S.*" />;
}

/** Its text is the address's `search`, or the part of the address that `name` gives. */
export function SearchBox({
  name = 'search',
  ...props
}: {
  name?: string;
  'aria-label'?: string;
  placeholder: string;
  autofocus?: boolean;
}): VNode {
  const search = query().get(name) ?? '';
  const [typed, setTyped] = useState(search);
  useLayoutEffect(() => setTyped((before) => (before.trim() === search ? before : search)), [search]);
  const flush = (): void => void (typed.trim() !== (query().get(name) ?? '') && changeQuery(name, typed.trim()));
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

/** It is on while the address has its name. */
export function Filter({ name, label }: { name: string; label: string }): VNode {
  const on = query().has(name);
  return (
    <label class="inline">
      <input type="checkbox" checked={on} onChange={() => changeQuery(name, on ? '' : 'yes')} />
      {label}
    </label>
  );
}

/** What the form holds, which the browser is kept from sending. */
export function submitted(event: SubmitEvent): Record<string, string> {
  event.preventDefault();
  return Object.fromEntries(new FormData(event.currentTarget as HTMLFormElement)) as Record<string, string>;
}

/** For a dialog that is open for as long as it is drawn. */
export function useModal(): [dialog: RefObject<HTMLDialogElement | null>, close: () => void] {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return [dialog, () => dialog.current?.close()];
}

interface ToCopy {
  title: string;
  label?: string;
  /** Unset until it is known. */
  value?: string;
  children: ComponentChildren;
  onClose: () => void;
}

/** Shows a text for the person to copy. */
export function CopyDialog({ title, label = title, value, children, onClose }: ToCopy): VNode {
  const [dialog, close] = useModal();
  return (
    <dialog class="card" ref={dialog} aria-label={title} onClose={onClose}>
      {children}
      {value && (
        <label>
          {label}
          <input class="secret" value={value} readOnly onFocus={({ currentTarget }) => currentTarget.select()} />
        </label>
      )}
      <div class="actions">
        <button class="primary" onClick={close}>
          Done
        </button>
      </div>
    </dialog>
  );
}

interface Pages {
  /** The way back: the token of each page after the first, up to this one. */
  tokens: string[];
  next: string;
  onTurn: (tokens: string[]) => void;
}

export function PageButtons({ label, tokens, next, onTurn }: Pages & { label: string }): VNode | null {
  if (tokens.length === 0 && !next) return null;
  return (
    <nav class="pager" aria-label={label}>
      <button disabled={tokens.length === 0} onClick={() => onTurn(tokens.slice(0, -1))}>
        Previous
      </button>
      <button disabled={!next || tokens.includes(next)} onClick={() => onTurn([...tokens, next])}>
        Next
      </button>
    </nav>
  );
}

/** For a page's main list, whose way back is in the address. */
export function Pager({ next }: { next: string }): VNode {
  const onTurn = (tokens: string[]): void => changeQuery('page', ...tokens);
  return <PageButtons label="Pages" tokens={query().getAll('page')} next={next} onTurn={onTurn} />;
}

interface Action {
  busy?: boolean;
  error?: Error;
  run: (work: () => Promise<unknown>) => void;
}

/** For a button that acts without asking. */
export function useAction(): Action {
  const [outcome, setOutcome] = useState<Omit<Action, 'run'>>({});
  const run: Action['run'] = (work) => {
    setOutcome({ busy: true });
    work().then(
      () => setOutcome({}),
      (error: Error) => setOutcome({ error }),
    );
  };
  return { ...outcome, run };
}

export interface Question {
  /** What will happen, and what will be lost. */
  children: ComponentChildren;
  /** On the button that goes ahead. */
  verb: string;
  /** Nothing will be lost. */
  harmless?: boolean;
  /** Text to ask for. `action` gets each by its name. */
  fields?: { name: string; label: string; initial?: string; secret?: boolean }[];
  /** Another try with the same answers has the same `requestId`, so it is safe after a lost connection. */
  action: (answers: { requestId: string; [name: string]: string }) => unknown;
}

/** Asks before it acts, and stays to say why if that fails. */
export function Confirm(props: Question & { onClose: () => void }): VNode {
  const { children, verb, harmless, fields = [], action, onClose } = props;
  const [dialog, close] = useModal();
  const [{ busy, error }, setOutcome] = useState<{ busy?: boolean; error?: Error }>({});
  const [requestId, setRequestId] = useState(newRequestId);
  const goAhead = (event: SubmitEvent): void => {
    const answers = submitted(event);
    setOutcome({ busy: true });
    Promise.resolve(action({ ...answers, requestId })).then(close, (failure: Error) => setOutcome({ error: failure }));
  };
  return (
    <dialog class="card" ref={dialog} aria-label={verb} onClose={onClose}>
      <form onSubmit={goAhead} onInput={() => setRequestId(newRequestId())}>
        <p>{children}</p>
        {fields.map(({ name, label, initial, secret }) => (
          <label key={name}>
            {label}
            {secret ? (
              <KeyInput name={name} readOnly={busy} />
            ) : (
              <input
                name={name}
                defaultValue={initial}
                readOnly={busy}
                required
                autocomplete="off"
                spellcheck={false}
              />
            )}
          </label>
        ))}
        <Problem error={error} />
        <div class="actions">
          <button type="button" onClick={close}>
            {busy ? 'Close' : 'Cancel'}
          </button>
          <button class={harmless ? 'primary' : 'danger'} disabled={busy}>
            {verb}
          </button>
        </div>
      </form>
    </dialog>
  );
}

/** A button that asks first. With `about`, it is one of many in a list. */
export function ConfirmButton({
  label,
  about,
  disabled,
  ...question
}: Question & { label?: string; about?: string; disabled?: boolean }): VNode {
  const [asking, setAsking] = useState(false);
  return (
    <>
      <button
        type="button"
        class={about ? 'plain' : ''}
        aria-label={about && `${label ?? question.verb} ${about}`}
        disabled={disabled}
        onClick={() => setAsking(true)}
      >
        {label ?? question.verb}
      </button>
      {asking && <Confirm {...question} onClose={() => setAsking(false)} />}
    </>
  );
}
