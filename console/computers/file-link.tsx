import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { showName } from '../../shared/file-names.js';
import { api } from '../api.js';
import { CopyDialog } from '../controls.js';
import { useLive } from '../live.js';
import { Loaded, When } from '../parts.js';

/** Makes a link to the file, and copies it where the browser allows: a page that came over plain HTTP has no clipboard. */
export function FileLink({ onClose, ...place }: { computerId: string; path: string; onClose: () => void }): VNode {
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
    <CopyDialog
      title="Link"
      label={copied ? 'Link, copied to the clipboard' : 'Link'}
      value={live.value?.url}
      onClose={onClose}
    >
      <Loaded live={live}>
        {({ expireTime }) => (
          <p>
            Whoever has this link can download <strong>{showName(place.path)}</strong> until <When time={expireTime} />.
          </p>
        )}
      </Loaded>
    </CopyDialog>
  );
}
