import type { VNode } from 'preact';
import { type Computer, ComputerState, type Restore } from '../../shared/api.js';
import { api } from '../api.js';
import { ConfirmButton, type Question } from '../controls.js';
import { When } from '../parts.js';
import { visible } from '../text.js';
import type { Timeline } from './timeline.js';

interface Props {
  computer: Computer;
  restore: Restore;
  timeline: Timeline;
  onChange: () => void;
}

function Summary({ restore, timeline: { restores, targets } }: Props): VNode {
  const { name, beforeTurn = '', afterTurn = '', beforeRestore } = restore.checkpoint ?? {};
  if (name) {
    return (
      <>
        <strong>Restored</strong> the checkpoint {visible(name)}
      </>
    );
  }
  if (beforeRestore) {
    const taken = restores.find(({ id }) => id === beforeRestore);
    return (
      <>
        <strong>Took back</strong> {taken ? `the ${nounFor(taken)} of ` : 'an earlier restore'}
        <When time={taken?.time} />
      </>
    );
  }
  const time = targets.get(beforeTurn || afterTurn)?.beginTime;
  return (
    <>
      <strong>{beforeTurn ? 'Undid' : 'Restored'}</strong> {afterTurn && 'the files left by '}
      {time ? 'the turn of ' : 'a turn'}
      <When time={time} />
      <small>{visible(beforeTurn || afterTurn)}</small>
    </>
  );
}

const nounFor = ({ checkpoint }: Restore): string => (checkpoint?.beforeTurn ? 'undo' : 'restore');

export function RestoreEntry(props: Props): VNode {
  const { computer, restore, timeline, onChange } = props;
  const { agentId, conversationId, state } = computer;
  const takeBack: Question['action'] = ({ requestId }) =>
    api.checkpoints
      .restoreCheckpoint({ checkpoint: { beforeRestore: restore.id }, agentId, conversationId, requestId })
      .then(onChange);
  return (
    <li class="restore">
      <div class="head">
        <div>
          <When time={restore.time} /> <Summary {...props} />
        </div>
        {state !== ComputerState.DISCARDED && (
          <ConfirmButton verb="Take back" about={`this ${nounFor(restore)}`} disabled={timeline.busy} action={takeBack}>
            Put the files back as they were just before this {nounFor(restore)}? Every turn since then is undone. The
            computer's processes stop, and a waiting turn is cancelled.
          </ConfirmButton>
        )}
      </div>
    </li>
  );
}
