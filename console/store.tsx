import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Node, ObjectStore, StoreCheck } from '../shared/api.js';
import { api } from './api.js';
import { useAction } from './controls.js';
import { useLive } from './live.js';
import { Loaded, Problem, When } from './parts.js';
import { counted } from './text.js';

function Check({ nodes }: { nodes: Node[] }): VNode {
  const { busy, error, run } = useAction();
  const [result, setResult] = useState<{ checks: StoreCheck[]; time: Date }>();
  const check = async (): Promise<void> => {
    setResult(undefined);
    const { checks } = await api.store.getStore({ check: true });
    setResult({ checks, time: new Date() });
  };
  const nameOf = (nodeId: string): string => {
    const hostname = nodes.find(({ id }) => id === nodeId)?.hostname;
    return hostname ? `${hostname} (${nodeId})` : nodeId || 'The coordinator';
  };
  return (
    <>
      <Problem error={error} />
      <div class="toolbar">
        <button disabled={busy} onClick={() => run(check)}>
          {busy ? 'Checking…' : 'Check'}
        </button>
        <p class="quiet">The coordinator, and each node that answers, writes an object and reads it back.</p>
      </div>
      {result && (
        <ul aria-label="Checks">
          {result.checks.map(({ nodeId, problem }) => (
            <li key={nodeId}>
              {nameOf(nodeId)}: <span class={problem ? 'bad' : 'good'}>{problem || 'worked'}</span> (
              <When time={result.time} />)
            </li>
          ))}
        </ul>
      )}
    </>
  );
}

function Status({ store }: { store: ObjectStore }): VNode {
  const { url, problem, unsavedComputers, unsavedSinceTime, archivedComputers, retrievingComputers } = store;
  return (
    <>
      <p>
        <code>{url}</code> <span class={`badge ${problem ? 'bad' : 'good'}`}>{problem ? 'failing' : 'working'}</span>
      </p>
      {problem && <p class="bad">{problem}</p>}
      <p>
        {unsavedComputers > 0 ? (
          <strong>
            Unsaved work on {counted(unsavedComputers, 'computer')}, the oldest from <When time={unsavedSinceTime} />.
          </strong>
        ) : (
          'All finished work is saved.'
        )}{' '}
        {counted(archivedComputers, 'computer')} archived
        {retrievingComputers > 0 && `, ${retrievingComputers} on the way to a node`}.
      </p>
    </>
  );
}

/** `nodes` give the checks their hosts' names. */
export function Store({ nodes }: { nodes: Node[] }): VNode {
  const live = useLive(() => api.store.getStore({}), []);
  return (
    <>
      <h2>Object store</h2>
      <Loaded live={live}>
        {({ store }) => (
          <section class="card facts" aria-label="Object store">
            {store?.url ? (
              <>
                <Status store={store} />
                <Check nodes={nodes} />
              </>
            ) : (
              <p>
                There is none, so a computer's files are lost with its host. Start the coordinator with{' '}
                <code>--object-store</code> to save them.
              </p>
            )}
          </section>
        )}
      </Loaded>
    </>
  );
}
