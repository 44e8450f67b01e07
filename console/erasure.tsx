// An erasure has a page of its own, since it takes away the page that began it.
import type { VNode } from 'preact';
import { type Computer, type Erasure, ErasureKind, ErasureStep } from '../shared/api.js';
import { link } from './address.js';
import { api } from './api.js';
import { ConfirmButton } from './controls.js';
import { useLive } from './live.js';
import { Loaded, When } from './parts.js';
import { visible } from './text.js';

const EVERY_MS = 1000;
/** In their order. */
const STEPS = [
  [ErasureStep.FILES, 'Files and checkpoints'],
  [ErasureStep.SAVED_DATA, 'Saved data'],
  [ErasureStep.ROWS, 'Rows in the database'],
  [ErasureStep.EVENTS, 'Events'],
] as const;
export const ERASED: Partial<Record<ErasureKind, string>> = {
  [ErasureKind.CONVERSATION]: 'a conversation',
  [ErasureKind.AGENT]: 'an agent',
  [ErasureKind.TENANT]: 'a tenant',
};

export function EraseConversation({ computer: { agentId, conversationId } }: { computer: Computer }): VNode {
  const erase = async (): Promise<void> => {
    const { erasure } = await api.erasures.eraseConversation({ agentId, conversationId });
    if (erasure) location.hash = link('erasures', erasure.id);
  };
  return (
    <ConfirmButton label="Erase conversation" verb="Erase" action={erase}>
      Erase <strong>{visible(conversationId)}</strong> for good? Its open turn ends. All its computers go, with their
      files, checkpoints, named ones too, saved data, turns and events. Its forks stay, and so do anonymous totals of
      usage.
    </ConfirmButton>
  );
}

function Progress({ erasure: { id, kind, step, problem, beginTime, endTime } }: { erasure: Erasure }): VNode {
  const reached = endTime ? STEPS.length : STEPS.findIndex(([each]) => each === step);
  return (
    <>
      <h1>
        {endTime ? 'Erased' : 'Erasing'} {ERASED[kind]}
      </h1>
      <p class="quiet">
        {id} · began at <When time={beginTime} />
      </p>
      <p class={`notice ${problem ? 'bad' : ''}`} role="status">
        {endTime ? (
          <>
            It was done at <When time={endTime} />. Keep this page's id as the proof: nothing says any more what was
            erased.
          </>
        ) : (
          `${problem} The erasure goes on if you leave this page.`
        )}
      </p>
      <ol class="card entries" aria-label="Steps">
        {STEPS.map(([, name], at) => (
          <li>
            {name}
            <span class={`badge ${at < reached ? 'good' : at === reached ? 'calm' : ''}`}>
              {at < reached ? 'erased' : at === reached ? 'under way' : 'to come'}
            </span>
          </li>
        ))}
      </ol>
    </>
  );
}

export function ErasurePage({ id: erasureId }: { id: string }): VNode {
  const live = useLive<Erasure>(
    async (before) => (before?.endTime ? before : ((await api.erasures.getErasure({ erasureId })).erasure as Erasure)),
    [],
    EVERY_MS,
  );
  return <Loaded live={live}>{(erasure) => <Progress erasure={erasure} />}</Loaded>;
}
