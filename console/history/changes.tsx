import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { ChangeKind, FileType, type ListChangesResponse, type PathChange } from '../../shared/api.js';
import { api } from '../api.js';
import { PageButtons } from '../controls.js';
import { useLive } from '../live.js';
import { Loaded } from '../parts.js';
import { formatSize, visible } from '../text.js';
import { Diff } from './diff.js';

const PAGE_SIZE = 50;
const KINDS: Partial<Record<ChangeKind, [word: string, tone: string]>> = {
  [ChangeKind.CREATED]: ['created', 'good'],
  [ChangeKind.MODIFIED]: ['modified', 'calm'],
  [ChangeKind.REMOVED]: ['removed', 'bad'],
};
const TYPES: Partial<Record<FileType, string>> = {
  [FileType.FOLDER]: 'folder',
  [FileType.LINK]: 'link',
  [FileType.SPECIAL]: 'special file',
};

function Change({ turnId, change }: { turnId: string; change: PathChange }): VNode {
  const { path, kind, type, sizeBytes } = change;
  const [open, setOpen] = useState(false);
  const [word, tone] = KINDS[kind] ?? [];
  return (
    <li>
      <div class="change">
        <span class={tone}>{word}</span>
        {type === FileType.FILE ? (
          <button class="plain disclosure path" aria-expanded={open} onClick={() => setOpen(!open)}>
            {visible(path)}
          </button>
        ) : (
          <span class="path">
            {visible(path)}
            {kind === ChangeKind.MODIFIED && (
              <small>Its {type === FileType.LINK ? 'target' : 'mode'}, owner, attributes or type changed.</small>
            )}
          </span>
        )}
        <span class="quiet">{TYPES[type] ?? formatSize(sizeBytes)}</span>
      </div>
      {open && <Diff {...{ turnId, change }} />}
    </li>
  );
}

export function Changes({ turnId }: { turnId: string }): VNode {
  const [{ folder, tokens }, setPlace] = useState({ folder: '', tokens: [] as string[] });
  const pageToken = tokens.at(-1);
  // An ended turn's changes stay the same.
  const live = useLive<ListChangesResponse>(
    (_, signal) => api.checkpoints.listChanges({ turnId, folder, pageSize: PAGE_SIZE, pageToken }, { signal }),
    [folder, pageToken],
    0,
  );
  return (
    <>
      <label class="inline quiet">
        <input
          type="checkbox"
          checked={folder !== ''}
          onChange={() => setPlace({ folder: folder ? '' : '/workspace', tokens: [] })}
        />
        Only in the workspace
      </label>
      <Loaded live={live}>
        {({ changes }) =>
          changes.length > 0 ? (
            <ul class="changes" aria-label="Changes">
              {changes.map((change) => (
                <Change key={change.path} {...{ turnId, change }} />
              ))}
            </ul>
          ) : (
            <p class="quiet">It left every file {folder && 'in the workspace '}as it found it.</p>
          )
        }
      </Loaded>
      <PageButtons
        label="Pages of changes"
        tokens={tokens}
        next={live.value?.nextPageToken ?? ''}
        onTurn={(turned) => setPlace({ folder, tokens: turned })}
      />
    </>
  );
}
