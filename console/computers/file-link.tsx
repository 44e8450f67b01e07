import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { showName } from '../../shared/file-names.js';
import { api } from '../api.js';
import { useModal } from '../controls.js';
import { useLive } from '../live.js';
import { Loaded, When } from '../parts.js';

/** Makes a link to the file, and copies it where the browser allows: a page that came over plain HTTP has no clipboard. */
export function FileLink({ onClose, ...place }: { computerId: string; path: string; onClose: () => void }): VNode {
  const [dialog, close] = useModal();
  const [copied, setCopied] = useState(false);
  const live = useLive(
    async () => {
      const made = await api.links.createFileLink(place);
      (navigator.clipboard as Clipboard | undefined)?.writeText(made.url).then(
        () => setCopied(true),
        () => undefined,
      );
      return made;
    },
    [],
    0,
  );
  return (
    <dialog class="card" ref={dialog} aria-label="Link" onClose={onClose}>
      <Loaded live={live}>
        {({ url, expireTime }) => (
          <>
            <p>
              Whoever has this link can download <strong>{showName(place.path)}</strong> until{' '}
              <When time={expireTime} />.
            </p>
            <label>
              {copied ? 'Link, copied to the clipboard' : 'Link'}
              <input class="secret" value={url} readOnly onFocus={({ currentTarget }) => currentTarget.select()} />
            </label>
          </>
        )}
      </Loaded>
      <div class="actions">
        <button class="primary" onClick={close}>
          Done
        </button>
      </div>
    </dialog>
  );
}
