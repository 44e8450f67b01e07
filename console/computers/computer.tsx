import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { type Computer, ComputerState } from '../../shared/api.js';
import { link, replaceAddress } from '../address.js';
import { api } from '../api.js';
import { ConfirmButton } from '../controls.js';
import { EraseConversation } from '../erasure.js';
import { History } from '../history/history.js';
import { Labels } from '../labels.js';
import { useLive } from '../live.js';
import { Network } from '../network/network.js';
import { OpenQuestions } from '../network/questions.js';
import { Badge, Empty, Loaded } from '../parts.js';
import { Files } from './files.js';
import { titleOf } from './list.js';
import { Overview } from './overview.js';
import { PendingSize } from './pending-size.js';
import { Processes } from './processes.js';
import { Python } from './python.js';
import { SandboxLine } from './sandbox.js';
import { Retrieving } from './saving.js';
import { Screen } from './screen.js';
import { Terminal } from './terminal.js';

const TABS = {
  '': 'Overview',
  history: 'History',
  network: 'Network',
  files: 'Files',
  terminal: 'Terminal',
  python: 'Python',
  processes: 'Processes',
  screen: 'Screen',
};
const OPENERS: Record<string, string> = {
  files: 'Browse its files',
  terminal: 'Open a terminal',
  processes: 'List its processes',
};
const WORKSPACE = 'workspace';

interface Place {
  tab: string;
  /** The rest of the address: a file's path, or a shell's id. */
  within: string[];
}

/** Looking wakes nothing. An address that names a file or a shell opens by itself only while the computer runs. */
function OnRequest({
  computer,
  tab,
  within,
  children,
}: Place & { computer: Computer; children: ComponentChildren }): VNode {
  const running = computer.state === ComputerState.RUNNING;
  const named = within.length > 0;
  const [asked, setAsked] = useState(running && named);
  const archived = computer.state === ComputerState.ARCHIVED;
  // A page that was left open must not bring it back.
  useLayoutEffect(() => void (archived && setAsked(false)), [archived]);
  if (asked) return <>{children}</>;
  const ask = (): void => {
    if (tab === 'files' && !named) replaceAddress(link('computers', computer.id, tab, WORKSPACE));
    setAsked(true);
  };
  return (
    <Empty>
      <p>
        {running
          ? 'This counts as use, and keeps the computer awake.'
          : archived
            ? 'The computer is archived. This brings it back to a node, and wakes it.'
            : 'The computer is not running. This wakes it.'}
      </p>
      <button class="primary" onClick={ask}>
        {OPENERS[tab]}
      </button>
    </Empty>
  );
}

function viewOf(computer: Computer, { tab, within }: Place, onChange: () => void): VNode {
  const { id: computerId } = computer;
  if (!(tab in TABS)) return <Empty>There is no such page.</Empty>;
  if (!tab) return <Overview {...{ computer, onChange }} />;
  if (tab === 'history') return <History computer={computer} />;
  if (tab === 'network') return <Network computer={computer} />;
  if (computer.state === ComputerState.DISCARDED) return <Empty>The computer was discarded, with its files.</Empty>;
  if (tab === 'screen') return <Screen computerId={computerId} />;
  if (tab === 'python') return <Python computerId={computerId} />;
  const path = `/${within.length > 0 ? within.join('/') : WORKSPACE}`;
  return (
    <OnRequest key={tab} {...{ computer, tab, within }}>
      {tab === 'files' ? (
        <Files key={path} computerId={computerId} path={path} />
      ) : tab === 'processes' ? (
        <Processes computerId={computerId} />
      ) : (
        <Terminal computerId={computerId} processId={within[0]} />
      )}
    </OnRequest>
  );
}

export function ComputerPage({ id, ...place }: Place & { id: string }): VNode {
  const [changes, setChanges] = useState(0);
  const live = useLive(
    async () => (await api.computers.getComputer({ computerId: id })).computer as Computer,
    [changes],
  );
  // Each tab leads back to where the person left it.
  const visited = useRef(new Map<string, string[]>()).current.set(place.tab, place.within);
  const reload = (): void => setChanges((count) => count + 1);
  const discard = (): Promise<void> => api.computers.discardComputer({ computerId: id }).then(reload);
  return (
    <Loaded live={live}>
      {(computer) => (
        <>
          <div class="title">
            <h1>
              {titleOf(computer)} <Badge value={computer.state} />
            </h1>
            {computer.state !== ComputerState.DISCARDED && (
              <ConfirmButton label="Discard computer" verb="Discard" action={discard}>
                Discard the computer of{' '}
                <strong>{computer.conversationId || `every conversation with ${computer.agentId}`}</strong>? Its open
                turns end, and its files and history are deleted for good. Its named checkpoints stay. The next turn
                gets a new computer.
              </ConfirmButton>
            )}
            {computer.conversationId && <EraseConversation computer={computer} />}
          </div>
          <p class="quiet">
            Agent <a href={link('agents', computer.agentId)}>{computer.agentId}</a> · {computer.size} · {id}
            {computer.nodeId && ` on node ${computer.nodeId}`}
          </p>
          <SandboxLine computer={computer} />
          <Labels of={computer} linked />
          {computer.retrieval && <Retrieving retrieval={computer.retrieval} />}
          {computer.state !== ComputerState.DISCARDED && <PendingSize computer={computer} />}
          {computer.state !== ComputerState.DISCARDED && <OpenQuestions computer={computer} />}
          <nav class="tabs" aria-label="Views">
            {Object.entries(TABS).map(([tab, name]) => (
              <a
                href={link('computers', id, tab, ...(visited.get(tab) ?? []))}
                aria-current={tab === place.tab && 'page'}
              >
                {name}
              </a>
            ))}
          </nav>
          {viewOf(computer, place, reload)}
        </>
      )}
    </Loaded>
  );
}
