// A computer's Network page.
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { type Computer, ComputerState, type Credential, type Turn } from '../../shared/api.js';
import { inBatches } from '../../shared/batches.js';
import { link, pageToken } from '../address.js';
import { api } from '../api.js';
import { ConfirmButton, Pager } from '../controls.js';
import { useLive } from '../live.js';
import { Empty, Loaded } from '../parts.js';
import { visible } from '../text.js';
import { TurnHeading } from '../turn-heading.js';
import { CredentialList } from './credential-list.js';
import { Traffic } from './traffic.js';
import { trafficSummary } from './words.js';

const PAGE_TURNS = 20;

interface Permits {
  allowed: { conversationId: string; host: string }[];
  credentials: Record<string, Credential>;
}

interface Page {
  turns: Turn[];
  next: string;
  /** A discarded computer has none. What its conversation has now belongs to a later computer. */
  permits?: Permits;
}

async function loadPermits({ agentId, conversationId: own }: Computer, turns: Turn[]): Promise<Permits> {
  const conversations = own ? [own] : [...new Set(turns.map((turn) => turn.conversationId))];
  const allowed = await inBatches(conversations, async (conversationId) => {
    const { hosts } = await api.network.listAllowedHosts({ agentId, conversationId });
    return hosts.map((host) => ({ conversationId, host }));
  });
  const credentials = own ? (await api.network.listCredentials({ agentId, conversationId: own })).credentials : {};
  return { allowed: allowed.flat(), credentials };
}

async function load(computer: Computer): Promise<Page> {
  const { id: computerId, state } = computer;
  const page = await api.checkpoints.listHistory({ computerId, pageSize: PAGE_TURNS, pageToken: pageToken() });
  const turns = page.turns.flatMap(({ turn }) => turn ?? []);
  const permits = state === ComputerState.DISCARDED ? undefined : await loadPermits(computer, turns);
  return { turns, next: page.nextPageToken, permits };
}

type Props = Permits & { computer: Computer; onChange: () => void };

function AllowedHosts({ computer: { agentId, conversationId: own }, allowed, onChange }: Props): VNode {
  return (
    <section>
      <h2>Hosts allowed for {own ? 'this conversation' : 'the conversations below'}</h2>
      <p class="quiet">
        {allowed.length > 0 ? 'Answers have allowed these' : 'No answer has allowed any'} beyond{' '}
        <a href={link('agents', agentId)}>the agent's network</a>.
      </p>
      {allowed.length > 0 && (
        <ul class="card entries" aria-label="Allowed hosts">
          {allowed.map(({ conversationId, host }) => (
            <li key={`${host} ${conversationId}`}>
              <div>
                {visible(host)}
                {!own && <small>in {visible(conversationId)}</small>}
              </div>
              <ConfirmButton
                verb="Revoke"
                about={visible(host)}
                action={() => api.network.revokeHosts({ agentId, conversationId, hosts: [host] }).then(onChange)}
              >
                Stop allowing <strong>{visible(host)}</strong>? Its connections are cut. A later turn can ask again.
              </ConfirmButton>
            </li>
          ))}
        </ul>
      )}
    </section>
  );
}

function OwnCredentials({ computer: { agentId, conversationId }, credentials, onChange }: Props): VNode {
  return (
    <section>
      <h2>This conversation's credentials</h2>
      <p class="quiet">
        {Object.keys(credentials).length > 0 ? 'It has these' : 'It has none'} beside{' '}
        <a href={link('agents', agentId)}>the agent's</a>.
      </p>
      <CredentialList owner={{ agentId, conversationId }} {...{ credentials, onChange }} />
    </section>
  );
}

function TurnCard({ turn, shared }: { turn: Turn; shared: boolean }): VNode {
  return (
    <li class="card">
      <TurnHeading {...{ turn, shared }} />
      {trafficSummary(turn) ? <Traffic turn={turn} /> : <p class="quiet">No host is on record.</p>}
    </li>
  );
}

export function Network({ computer }: { computer: Computer }): VNode {
  const [changes, setChanges] = useState(0);
  const live = useLive(() => load(computer), [pageToken(), changes, computer.state]);
  const props = { computer, onChange: () => setChanges((count) => count + 1) };
  const shared = !computer.conversationId;
  return (
    <Loaded live={live}>
      {({ turns, next, permits }) => (
        <>
          {permits && (
            <div class="columns">
              <AllowedHosts {...props} {...permits} />
              {!shared && <OwnCredentials {...props} {...permits} />}
            </div>
          )}
          <h2>Turns</h2>
          {turns.length > 0 ? (
            <ol class="history" aria-label="Turns, newest first">
              {turns.map((turn) => (
                <TurnCard key={turn.id} {...{ turn, shared }} />
              ))}
            </ol>
          ) : (
            <Empty>{pageToken() ? 'There are no more.' : 'This computer has had no turns yet.'}</Empty>
          )}
          <Pager next={next} />
        </>
      )}
    </Loaded>
  );
}
