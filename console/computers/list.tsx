import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { type Computer, ComputerState } from '../../shared/api.js';
import { api } from '../api.js';
import { useLive } from '../live.js';
import { Badge, Empty, isTrouble, link, Loaded, Pager, Table, When } from '../parts.js';

const PAGE_SIZE = 50;
const TYPING_MS = 200;
/** A search may read every computer's row. */
const SEARCH_AGAIN_MS = 15_000;

export const titleOf = ({ conversationId }: Computer): string => conversationId || 'Shared by all its conversations';

function Row({ computer }: { computer: Computer }): VNode {
  const { id, agentId, state, size, explanation, createTime } = computer;
  return (
    <tr>
      <td class="name">
        <a href={link('computers', id)}>{titleOf(computer)}</a>
        <small>{id}</small>
      </td>
      <td class="name">
        <a href={link('agents', agentId)}>{agentId}</a>
      </td>
      <td>
        <Badge value={state} />{' '}
        {state !== ComputerState.RUNNING && explanation && isTrouble(explanation.cause) && (
          <Badge value={explanation.cause} />
        )}
      </td>
      <td>{size}</td>
      <td>
        <When time={createTime} />
      </td>
    </tr>
  );
}

export function Computers(): VNode {
  const [typed, setTyped] = useState('');
  const [query, setQuery] = useState({ search: '', all: false, tokens: [] as string[] });
  useEffect(() => {
    const timer = setTimeout(
      () => setQuery((last) => (last.search === typed.trim() ? last : { ...last, search: typed.trim(), tokens: [] })),
      TYPING_MS,
    );
    return () => clearTimeout(timer);
  }, [typed]);
  const { search, all, tokens } = query;
  const live = useLive(
    () =>
      api.computers.listComputers({ search, excludeDiscarded: !all, pageSize: PAGE_SIZE, pageToken: tokens.at(-1) }),
    [query],
    search ? SEARCH_AGAIN_MS : undefined,
  );
  return (
    <>
      <div class="title">
        <h1>Computers</h1>
        <label class="inline">
          <input type="checkbox" checked={all} onChange={() => setQuery({ search, all: !all, tokens: [] })} />
          Discarded too
        </label>
        <input
          type="search"
          aria-label="Search"
          placeholder="Conversation, agent or id"
          autofocus
          value={typed}
          onInput={({ currentTarget }) => setTyped(currentTarget.value)}
        />
      </div>
      <Loaded live={live}>
        {({ computers, nextPageToken }) => (
          <>
            {computers.length > 0 ? (
              <Table head={['Conversation', 'Agent', 'State', 'Size', 'Made']}>
                {computers.map((computer) => (
                  <Row key={computer.id} computer={computer} />
                ))}
              </Table>
            ) : search ? (
              <Empty>No computer matches “{search}”.</Empty>
            ) : (
              <Empty>
                No conversation has a computer yet. Try <code>casulo exec hello -- uname -a</code>.
              </Empty>
            )}
            <Pager tokens={tokens} next={nextPageToken} go={(next) => setQuery({ ...query, tokens: next })} />
          </>
        )}
      </Loaded>
    </>
  );
}
