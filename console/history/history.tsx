import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { type Checkpoint, type Computer, ComputerState } from '../../shared/api.js';
import { pageToken } from '../address.js';
import { api } from '../api.js';
import { isAway } from '../away.js';
import { NamedActions, SavedMark } from '../checkpoints/actions.js';
import { ConfirmButton, Pager } from '../controls.js';
import { useLive } from '../live.js';
import { Empty, Loaded, When } from '../parts.js';
import { visible } from '../text.js';
import { RestoreEntry } from './restore.js';
import { type Entry, loadTimeline, type Timeline } from './timeline.js';
import { TurnEntry } from './turn.js';

interface Props {
  computer: Computer;
  onChange: () => void;
}

function Toolbar({ computer: { id: computerId, conversationId, state }, onChange }: Props): VNode {
  if (state === ComputerState.DISCARDED)
    return <p class="notice">The computer was discarded. Only its named checkpoints are kept.</p>;
  return (
    <div class="toolbar">
      <p class="quiet">
        {conversationId
          ? 'Newest first. Looking does not wake the computer.'
          : 'This is a shared environment, so its turns have no checkpoints, and cannot be undone or forked.'}
      </p>
      <ConfirmButton
        label="Take a checkpoint"
        verb="Take it"
        harmless
        fields={[{ name: 'name', label: 'Name' }]}
        action={(answers) => api.checkpoints.createCheckpoint({ computerId, ...answers }).then(onChange)}
      >
        Keep the computer's files as they are now. A named checkpoint stays until you delete it, even after its
        computer.
      </ConfirmButton>
      {conversationId && (
        <ConfirmButton
          verb="Drop history"
          action={({ requestId }) => api.checkpoints.dropHistory({ computerId, requestId }).then(onChange)}
        >
          Delete the checkpoints of all its turns for good? Those turns can then no longer be read, undone or forked,
          and no undo can be taken back. Its present files and its named checkpoints stay.
        </ConfirmButton>
      )}
    </div>
  );
}

function NamedEntry({ checkpoint, onChange }: { checkpoint: Checkpoint; onChange: () => void }): VNode {
  return (
    <li class="named">
      <div class="head">
        <div>
          <When time={checkpoint.createTime} /> Checkpoint <strong>{visible(checkpoint.name)}</strong>{' '}
          <SavedMark checkpoint={checkpoint} />
        </div>
        <NamedActions {...{ checkpoint, onChange }} />
      </div>
    </li>
  );
}

function viewOf(entry: Entry, timeline: Timeline, { computer, onChange }: Props): VNode {
  const key = `${entry.kind} ${entry.id}`;
  switch (entry.kind) {
    case 'turn':
      return (
        <TurnEntry
          key={key}
          {...entry}
          shared={!computer.conversationId}
          away={isAway(computer)}
          busy={timeline.busy}
          onChange={onChange}
        />
      );
    case 'restore':
      return <RestoreEntry key={key} restore={entry.restore} {...{ computer, timeline, onChange }} />;
    case 'named':
      return <NamedEntry key={key} checkpoint={entry.checkpoint} onChange={onChange} />;
  }
}

export function History({ computer }: { computer: Computer }): VNode {
  const [changes, setChanges] = useState(0);
  const live = useLive<Timeline>((before) => loadTimeline(computer, pageToken(), before), [pageToken(), changes]);
  const props = { computer, onChange: () => setChanges((count) => count + 1) };
  return (
    <>
      <Toolbar {...props} />
      <Loaded live={live}>
        {(timeline) => (
          <>
            {timeline.busy && computer.conversationId && (
              <p class="notice" role="status">
                A turn is busy. Nothing can be undone or restored until it ends or waits.
              </p>
            )}
            {timeline.entries.length > 0 ? (
              <ol class="history" aria-label="History, newest first">
                {timeline.entries.map((entry) => viewOf(entry, timeline, props))}
              </ol>
            ) : (
              <Empty>{pageToken() ? 'There are no more.' : 'This computer has had no turns yet.'}</Empty>
            )}
            <Pager next={timeline.next} />
          </>
        )}
      </Loaded>
    </>
  );
}
