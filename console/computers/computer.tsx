import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { type Computer, ComputerState } from '../../shared/api.js';
import { api } from '../api.js';
import { useLive } from '../live.js';
import { Badge, Empty, link, Loaded } from '../parts.js';
import { Files } from './files.js';
import { titleOf } from './list.js';
import { Overview } from './overview.js';
import { PendingSize } from './pending-size.js';
import { Screen } from './screen.js';
import { Terminal } from './terminal.js';

const TABS = { '': 'Overview', files: 'Files', terminal: 'Terminal', screen: 'Screen' };

/** Looking wakes nothing, so whatever would wake a computer waits for a button. */
function OnRequest({ action, children, computer }: { action: string; children: VNode; computer: Computer }): VNode {
  const [asked, setAsked] = useState(false);
  if (asked) return children;
  return (
    <Empty>
      <p>
        {computer.state === ComputerState.RUNNING
          ? 'This counts as use, and keeps the computer awake.'
          : 'The computer is not running. This wakes it.'}
      </p>
      <button class="primary" onClick={() => setAsked(true)}>
        {action}
      </button>
    </Empty>
  );
}

function tabOf(computer: Computer, tab: string): VNode {
  if (!tab) return <Overview computer={computer} />;
  if (computer.state === ComputerState.DISCARDED) return <Empty>The computer was discarded, with its files.</Empty>;
  if (tab === 'screen') return <Screen computerId={computer.id} />;
  return (
    <OnRequest key={tab} computer={computer} action={tab === 'files' ? 'Browse its files' : 'Open a terminal'}>
      {tab === 'files' ? <Files computerId={computer.id} /> : <Terminal computerId={computer.id} />}
    </OnRequest>
  );
}

export function ComputerPage({ id, tab }: { id: string; tab: string }): VNode {
  const live = useLive(async () => (await api.computers.getComputer({ computerId: id })).computer as Computer, [id]);
  return (
    <Loaded live={live}>
      {(computer) => (
        <>
          <h1>
            {titleOf(computer)} <Badge value={computer.state} />
          </h1>
          <p class="quiet">
            Agent <a href={link('agents', computer.agentId)}>{computer.agentId}</a> · {computer.size} · {id} on node{' '}
            {computer.nodeId}
          </p>
          {computer.state !== ComputerState.DISCARDED && <PendingSize computer={computer} />}
          <nav class="tabs" aria-label="Views">
            {Object.entries(TABS).map(([each, name]) => (
              <a href={link('computers', id, each)} aria-current={each === tab && 'page'}>
                {name}
              </a>
            ))}
          </nav>
          {tabOf(computer, tab)}
        </>
      )}
    </Loaded>
  );
}
