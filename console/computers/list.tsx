import type { VNode } from 'preact';
import { type Computer, ComputerState } from '../../shared/api.js';
import { link, namedTenant, pageToken, query } from '../address.js';
import { api } from '../api.js';
import { Filter, Pager, SearchBox } from '../controls.js';
import { askedLabels, LabelFilter, Labels } from '../labels.js';
import { useLive } from '../live.js';
import { Badge, Empty, isTrouble, Loaded, Table, When } from '../parts.js';

const PAGE_SIZE = 50;
/** A search may read every computer's row. */
const SEARCH_AGAIN_MS = 15_000;

export const titleOf = ({ conversationId }: Computer): string => conversationId || 'Shared by all its conversations';

function Row({ computer }: { computer: Computer }): VNode {
  const { id, agentId, state, size, explanation, createTime, lastMemoryKill, lastMemoryKillTime } = computer;
  const trouble = state !== ComputerState.RUNNING && isTrouble(explanation?.cause) ? explanation?.cause : undefined;
  return (
    <tr>
      <td class="name">
        <a href={link('computers', id)}>{titleOf(computer)}</a>
        <small>{id}</small>
        <Labels of={computer} linked />
      </td>
      <td class="name">
        <a href={link('agents', agentId)}>{agentId}</a>
      </td>
      <td>
        <Badge value={state} /> {trouble && trouble !== lastMemoryKill?.cause && <Badge value={trouble} />}{' '}
        {computer.retrieval && <span class="badge calm">retrieving</span>}{' '}
        {computer.save?.problem && (
          <span class="badge bad" title={computer.save.problem}>
            not saved
          </span>
        )}{' '}
        {lastMemoryKill && (
          <span title={lastMemoryKill.message}>
            <Badge value={lastMemoryKill.cause} /> <When time={lastMemoryKillTime} />
          </span>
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
  const asked = query();
  const [search, onlyMemoryKills] = [asked.get('search') ?? '', asked.has('out-of-memory')];
  const request = { search, onlyMemoryKills, labels: askedLabels(), excludeDiscarded: !asked.has('discarded') };
  const live = useLive(
    () => api.computers.listComputers({ ...request, pageSize: PAGE_SIZE, pageToken: pageToken() }),
    [asked.toString()],
    search ? SEARCH_AGAIN_MS : undefined,
  );
  return (
    <>
      <div class="title">
        <h1>Computers</h1>
        <Filter name="out-of-memory" label="Ran out of memory" />
        <Filter name="discarded" label="Discarded too" />
        <SearchBox aria-label="Search" placeholder="Conversation, agent or id" autofocus />
      </div>
      <LabelFilter />
      <Loaded live={live}>
        {({ computers, nextPageToken }) => (
          <>
            {computers.length > 0 ? (
              <Table head={['Conversation', 'Agent', 'State', 'Size', 'Made']}>
                {computers.map((computer) => (
                  <Row key={computer.id} computer={computer} />
                ))}
              </Table>
            ) : asked.has('label') ? (
              <Empty>No computer with those labels matches.</Empty>
            ) : onlyMemoryKills ? (
              <Empty>No computer{search && ` that matches “${search}”`} has run out of memory.</Empty>
            ) : search ? (
              <Empty>No computer matches “{search}”.</Empty>
            ) : (
              <Empty>
                No conversation has a computer yet. Try{' '}
                <code>casulo exec hello{namedTenant() && ` --tenant ${namedTenant()}`} -- uname -a</code>.
              </Empty>
            )}
            <Pager next={nextPageToken} />
          </>
        )}
      </Loaded>
    </>
  );
}
