// Whether a computer's files are in the object store, and for how long they are kept.
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { type Computer, ComputerState, type Retrieval, RetrievalStep, type SaveStatus } from '../../shared/api.js';
import { link } from '../address.js';
import { api } from '../api.js';
import { isAway } from '../away.js';
import { Refused } from '../connection.js';
import { Confirm, ConfirmButton, useAction } from '../controls.js';
import { Problem, When } from '../parts.js';
import { formatSize, visible } from '../text.js';

const STEPS: Partial<Record<RetrievalStep, string>> = {
  [RetrievalStep.WAITING]: 'waiting to start',
  [RetrievalStep.IMAGE]: 'fetching its image',
  [RetrievalStep.FILES]: 'fetching its files',
};

interface Props {
  computer: Computer;
  onChange: () => void;
}

export function describeRetrieval({ step, doneBytes, totalBytes }: Retrieval): string {
  const figures = totalBytes > 0 ? `, ${formatSize(doneBytes)} of ${formatSize(totalBytes)}` : '';
  return `On its way from the object store: ${STEPS[step] ?? 'starting'}${figures}.`;
}

export function Retrieving({ retrieval }: { retrieval: Retrieval }): VNode {
  const { doneBytes, totalBytes } = retrieval;
  return (
    <p class="notice" role="status">
      {describeRetrieval(retrieval)}
      {totalBytes > 0 && <progress aria-label="Fetched so far" value={doneBytes} max={totalBytes} />}
    </p>
  );
}

function Saved({ save: { time, turnId, unsavedSinceTime, problem } }: { save: SaveStatus }): VNode {
  return (
    <>
      <p>
        {time ? (
          <>
            The object store has its files as of <When time={time} />.
          </>
        ) : (
          'It has not been saved yet.'
        )}{' '}
        {unsavedSinceTime && (
          <strong>
            Work since <When time={unsavedSinceTime} /> is not saved.
          </strong>
        )}
        {turnId && <small>Latest saved turn: {visible(turnId)}</small>}
      </p>
      {problem && <p class="bad">The last try failed. {problem}</p>}
    </>
  );
}

function Actions({ computer, onChange }: Props): VNode {
  const { id: computerId, retrieval } = computer;
  const { busy, error, run } = useAction();
  const [asking, setAsking] = useState(false);
  const save = (): void => run(() => api.computers.saveComputer({ computerId }).then(onChange));
  const retrieve = (acceptLoss: boolean): Promise<void> =>
    api.computers.retrieveComputer({ computerId, acceptLoss }).then(onChange);
  const askIfUnsaved = (failure: Error): void => {
    if (!(failure instanceof Refused && failure.reason === 'UNSAVED_WORK')) throw failure;
    setAsking(true);
  };
  return (
    <>
      <Problem error={error} />
      <div class="toolbar">
        {isAway(computer) ? (
          <button disabled={busy || !!retrieval} onClick={() => run(() => retrieve(false).catch(askIfUnsaved))}>
            Retrieve
          </button>
        ) : (
          <>
            <button disabled={busy} onClick={save}>
              {busy ? 'Saving…' : 'Save now'}
            </button>
            <ConfirmButton verb="Archive" action={() => api.computers.archiveComputer({ computerId }).then(onChange)}>
              Stop the computer, save it and take it off its node? Its processes end. It keeps its files, and its latest
              and named checkpoints, and comes back when it is next used.
            </ConfirmButton>
          </>
        )}
      </div>
      {asking && (
        <Confirm verb="Accept the loss" action={() => retrieve(true)} onClose={() => setAsking(false)}>
          Its node is lost with finished work that was not saved. <strong>Go on without that work?</strong>{' '}
          {computer.save?.time ? (
            <>
              It gets its files as of <When time={computer.save.time} />.
            </>
          ) : (
            'It was never saved, so it is discarded.'
          )}
        </Confirm>
      )}
    </>
  );
}

export function Saving({ computer, onChange }: Props): VNode | null {
  const { state, save, expireTime, agentId } = computer;
  if (state === ComputerState.DISCARDED) return null;
  return (
    <>
      <h2>Saving</h2>
      <section class="card facts" aria-label="Saving">
        {save ? <Saved save={save} /> : <p>There is no object store, so its files are only on its node.</p>}
        <p>
          {expireTime ? (
            <>
              Unless it is used, its files are discarded at <When time={expireTime} />.
            </>
          ) : (
            'Its files are kept for ever.'
          )}{' '}
          <a href={link('agents', agentId)}>Change how long</a>
        </p>
        {save && <Actions key={isAway(computer)} {...{ computer, onChange }} />}
      </section>
    </>
  );
}
