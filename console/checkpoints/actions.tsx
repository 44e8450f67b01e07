// What can be done with a checkpoint, wherever it is shown.
import type { ComponentChildren, VNode } from 'preact';
import type { Checkpoint, CheckpointRef, Computer } from '../../shared/api.js';
import { link } from '../address.js';
import { api } from '../api.js';
import { ConfirmButton, type Question } from '../controls.js';
import { visible } from '../text.js';

function goTo({ computer }: { computer?: Computer }): void {
  if (computer) location.hash = link('computers', computer.id, 'history');
}

interface ForkProps {
  checkpoint: Partial<CheckpointRef>;
  /** The agent to suggest. */
  agentId: string;
  verb: string;
  label?: string;
  about: string;
  disabled?: boolean;
  children: ComponentChildren;
}

export function ForkButton({ checkpoint, agentId, ...button }: ForkProps): VNode {
  return (
    <ConfirmButton
      {...button}
      harmless
      fields={[
        { name: 'conversationId', label: "The new conversation's id" },
        { name: 'agentId', label: 'Its agent', initial: agentId },
      ]}
      action={(answers) => api.checkpoints.forkCheckpoint({ checkpoint, ...answers }).then(goTo)}
    />
  );
}

export function SavedMark({ checkpoint }: { checkpoint: Checkpoint }): VNode | null {
  if (!checkpoint.saved) return null;
  return (
    <span class="badge good" title="It is in the object store.">
      saved
    </span>
  );
}

export function NamedActions({ checkpoint, onChange }: { checkpoint: Checkpoint; onChange: () => void }): VNode {
  const { name, agentId, conversationId } = checkpoint;
  const shown = visible(name);
  const restore: Question['action'] = (answers) =>
    api.checkpoints
      .restoreCheckpoint({ checkpoint: { name }, ...answers })
      .then(goTo)
      .then(onChange);
  return (
    <div class="actions">
      <ConfirmButton
        verb="Restore"
        about={shown}
        fields={[
          { name: 'conversationId', label: 'Conversation', initial: conversationId },
          { name: 'agentId', label: 'Its agent', initial: agentId },
        ]}
        action={restore}
      >
        Replace all of this conversation's files with those of <strong>{shown}</strong>? Its processes stop, and a
        waiting turn is cancelled.
      </ConfirmButton>
      <ForkButton checkpoint={{ name }} agentId={agentId} verb="Start" label="Start from" about={shown}>
        Start a conversation with the files of <strong>{shown}</strong>, on a computer of its own.
      </ForkButton>
      <ConfirmButton
        verb="Delete"
        about={shown}
        action={({ requestId }) => api.checkpoints.deleteCheckpoint({ name, requestId }).then(onChange)}
      >
        Delete the checkpoint <strong>{shown}</strong> for good? Conversations that started from it keep their files.
      </ConfirmButton>
    </div>
  );
}
