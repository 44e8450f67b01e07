import type { ComponentChildren, VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import { LIMITS } from '../../shared/limits.js';
import { api } from '../api.js';
import { useAction, useModal } from '../controls.js';
import { useLive } from '../live.js';
import { Loaded, Problem } from '../parts.js';

const SHOWN = 8;

interface Props {
  title: string;
  linkTo: (tenantId: string) => string;
}

/** The ids that have been read so far. `pageToken` is unset once that is all of them. */
interface Known {
  ids: string[];
  pageToken: string | undefined;
}

/** The API does not search, so this reads on only until it has more matches than are shown. */
async function find(text: string, known: Known, signal: AbortSignal): Promise<string[]> {
  for (;;) {
    const found = known.ids.filter((id) => id.includes(text));
    if (found.length > SHOWN || known.pageToken === undefined) return found;
    const page = await api.tenants.listTenants({ pageSize: LIMITS.pageSize, pageToken: known.pageToken }, { signal });
    signal.throwIfAborted();
    known.ids.push(...page.tenants.filter(({ erasureId }) => !erasureId).map(({ id }) => id));
    known.pageToken = page.nextPageToken || undefined;
  }
}

function Finder({ title, linkTo, onClose }: Props & { onClose: () => void }): VNode {
  const [dialog, close] = useModal();
  const [text, setText] = useState('');
  const known = useRef<Known>({ ids: [], pageToken: '' }).current;
  const live = useLive<string[]>((_, signal) => find(text, known, signal), [text], 0);
  const { error, run } = useAction();
  const go = (event: SubmitEvent): void => {
    event.preventDefault();
    run(async () => {
      await api.tenants.getTenant({ tenantId: text });
      location.hash = linkTo(text);
      close();
    });
  };
  return (
    <dialog class="card finder" ref={dialog} aria-label={title} onClose={onClose}>
      <form onSubmit={go}>
        <label>
          {title}
          <input
            placeholder="Its id, or a part of it"
            required
            autocomplete="off"
            spellcheck={false}
            onInput={({ currentTarget }) => setText(currentTarget.value.trim().toLowerCase())}
          />
        </label>
        <Problem error={error} />
        <Loaded live={live}>
          {(ids) => (
            <ul aria-label="Tenants">
              {ids.slice(0, SHOWN).map((id) => (
                <li key={id}>
                  <a href={linkTo(id)} onClick={close}>
                    {id}
                  </a>
                </li>
              ))}
              {ids.length === 0 && <li class="quiet">No tenant matches.</li>}
              {ids.length > SHOWN && <li class="quiet">There are more. Type to narrow them down.</li>}
            </ul>
          )}
        </Loaded>
        <div class="actions">
          <button type="button" onClick={close}>
            Cancel
          </button>
        </div>
      </form>
    </dialog>
  );
}

/** A button that asks which tenant to go to. */
export function TenantFinder({ children, ...props }: Props & { children: ComponentChildren }): VNode {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button class="name" title={props.title} aria-haspopup="dialog" onClick={() => setOpen(true)}>
        {children}
      </button>
      {open && <Finder {...props} onClose={() => setOpen(false)} />}
    </>
  );
}
