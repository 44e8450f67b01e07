import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Checkpoint } from '../../shared/api.js';
import { link, pageToken } from '../address.js';
import { api } from '../api.js';
import { Pager } from '../controls.js';
import { useLive } from '../live.js';
import { Empty, Loaded, Table, When } from '../parts.js';
import { visible } from '../text.js';
import { NamedActions, SavedMark } from './actions.js';

const PAGE_SIZE = 50;

function Row({ checkpoint, onChange }: { checkpoint: Checkpoint; onChange: () => void }): VNode {
  const { name, agentId, conversationId, computerId, createTime } = checkpoint;
  return (
    <tr>
      <td class="name" title={visible(name)}>
        <strong>{visible(name)}</strong>
      </td>
      <td class="name">
        <a href={link('computers', computerId, 'history')}>{conversationId || 'A shared environment'}</a>
      </td>
      <td class="name">
        <a href={link('agents', agentId)}>{agentId}</a>
      </td>
      <td>
        <When time={createTime} /> <SavedMark checkpoint={checkpoint} />
      </td>
      <td>
        <NamedActions {...{ checkpoint, onChange }} />
      </td>
    </tr>
  );
}

export function Checkpoints(): VNode {
  const [changes, setChanges] = useState(0);
  const live = useLive(
    () => api.checkpoints.listCheckpoints({ pageSize: PAGE_SIZE, pageToken: pageToken() }),
    [pageToken(), changes],
  );
  return (
    <>
      <h1>Named checkpoints</h1>
      <Loaded live={live}>
        {({ checkpoints, nextPageToken }) => (
          <>
            {checkpoints.length > 0 ? (
              <Table head={['Name', 'Conversation', 'Agent', 'Taken', '']}>
                {checkpoints.map((checkpoint) => (
                  <Row key={checkpoint.id} checkpoint={checkpoint} onChange={() => setChanges((count) => count + 1)} />
                ))}
              </Table>
            ) : (
              <Empty>
                {pageToken() ? 'There are no more.' : "There are none. Take one on a computer's History page."}
              </Empty>
            )}
            <Pager next={nextPageToken} />
          </>
        )}
      </Loaded>
    </>
  );
}
