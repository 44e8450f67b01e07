import type { VNode } from 'preact';
import { type CheckpointStatus, type Turn, type TurnHistory, TurnState } from '../../shared/api.js';
import { query, toggleQuery } from '../address.js';
import { api } from '../api.js';
import { ForkButton } from '../checkpoints/actions.js';
import { ConfirmButton } from '../controls.js';
import { Traffic } from '../network/traffic.js';
import { trafficSummary } from '../network/words.js';
import { When } from '../parts.js';
import { visible } from '../text.js';
import { TurnHeading } from '../turn-heading.js';
import { Changes } from './changes.js';

interface Props {
  turn: Turn;
  history: TurnHistory;
  undone: boolean;
  shared: boolean;
  /** The computer is on no node that answers, and reading its changes would bring it to one. */
  away: boolean;
  /** The computer has a busy turn, which may be another. */
  busy: boolean;
  onChange: () => void;
}

function Missing({ status }: { status: CheckpointStatus | undefined }): VNode | null {
  if (!status || status.kept) return null;
  const { message, goneTime } = status;
  // The sentence gives the time in UTC, and the rest of the page in the person's own zone.
  const [start, end] = goneTime ? message.split(goneTime.toISOString()) : [message];
  return (
    <p class="quiet">
      {start}
      {end !== undefined && <When time={goneTime} />}
      {end}
    </p>
  );
}

function Outcome({ turn, history: { wrote, before, after }, away }: Props): VNode {
  const open = query().has('turn', turn.id);
  const ended = turn.state === TurnState.ENDED;
  return (
    <>
      {!ended && <p class="quiet">Its changes show once it has ended.</p>}
      {wrote === false && <p class="quiet">It wrote nothing.</p>}
      <Missing status={before} />
      {ended && after?.message !== before?.message && <Missing status={after} />}
      {ended && !away && wrote !== false && before?.kept && after?.kept && (
        <>
          <p>
            <button class="plain disclosure" aria-expanded={open} onClick={() => toggleQuery('turn', turn.id)}>
              Changes
            </button>
          </p>
          {open && <Changes turnId={turn.id} />}
        </>
      )}
    </>
  );
}

function Hosts({ turn }: { turn: Turn }): VNode | null {
  const [open, summary] = [query().has('hosts', turn.id), trafficSummary(turn)];
  if (!summary) return null;
  return (
    <>
      <p>
        <button class="plain disclosure" aria-expanded={open} onClick={() => toggleQuery('hosts', turn.id)}>
          Network: {summary}
        </button>
      </p>
      {open && <Traffic turn={turn} />}
    </>
  );
}

function Actions({ turn, history: { before, after }, busy, onChange }: Props): VNode {
  const { id: turnId, agentId, state, beginTime } = turn;
  const about = `turn ${visible(turnId)}`;
  return (
    <div class="actions">
      <ConfirmButton
        verb="Undo"
        about={about}
        disabled={busy || !before?.kept}
        action={({ requestId }) => api.checkpoints.undoTurn({ turnId, requestId }).then(onChange)}
      >
        Put the files back as turn <code>{visible(turnId)}</code> of <When time={beginTime} /> found them?{' '}
        <strong>Every later turn is undone too.</strong> The computer's processes stop, and a waiting turn is cancelled.
        You can take this back.
      </ConfirmButton>
      <ForkButton
        checkpoint={{ afterTurn: turnId }}
        agentId={agentId}
        verb="Fork"
        about={about}
        disabled={state !== TurnState.ENDED || !after?.kept}
      >
        Start a conversation with the files as the turn of <When time={beginTime} /> left them, on a computer of its
        own. This one stays as it is.
      </ForkButton>
    </div>
  );
}

export function TurnEntry(props: Props): VNode {
  const { turn, undone, shared } = props;
  return (
    <li class={`card ${undone ? 'undone' : ''}`}>
      <div class="head">
        <TurnHeading {...{ turn, shared, undone }} />
        {!shared && <Actions {...props} />}
      </div>
      {!shared && <Outcome {...props} />}
      <Hosts turn={turn} />
    </li>
  );
}
