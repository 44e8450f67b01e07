import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Agent } from '../../shared/api.js';
import { api } from '../api.js';
import { useLive } from '../live.js';
import { Problem } from '../parts.js';
import { Build } from './build.js';
import { useSaving } from './forms.js';

const SOURCES = { image: 'The plain image', setup: 'A setup script', checkpoint: 'A named checkpoint' };
const SUGGESTED_NAMES = 100;

type Source = keyof typeof SOURCES;
type Draft = { source: Source; setup: string; checkpoint: string };

function CheckpointField({ value, onInput }: { value: string; onInput: (value: string) => void }): VNode {
  const latest = useLive(() => api.checkpoints.listCheckpoints({ pageSize: SUGGESTED_NAMES }), [], 0);
  return (
    <>
      <label>
        Checkpoint
        <input
          list="checkpoint-names"
          required
          autocomplete="off"
          spellcheck={false}
          value={value}
          onInput={({ currentTarget }) => onInput(currentTarget.value)}
        />
      </label>
      <datalist id="checkpoint-names">
        {latest.value?.checkpoints.map(({ name }) => (
          <option value={name} />
        ))}
      </datalist>
    </>
  );
}

export function Environment({ agent, onSaved }: { agent: Agent; onSaved: () => void }): VNode {
  const stored: Draft = {
    source: agent.setup ? 'setup' : agent.checkpoint ? 'checkpoint' : 'image',
    setup: agent.setup,
    checkpoint: agent.checkpoint,
  };
  const [edited, setEdited] = useState<Draft>();
  const { saved, error, put, setOutcome } = useSaving(agent.id, onSaved);
  const draft = edited ?? stored;
  const { source } = draft;
  const [setup, checkpoint] = [source === 'setup' ? draft.setup : '', source === 'checkpoint' ? draft.checkpoint : ''];
  const unchanged = source === stored.source && setup === agent.setup && checkpoint === agent.checkpoint;
  // An edit is shown until the agent comes back with it.
  useEffect(() => void (unchanged && setEdited(undefined)), [agent]);
  const edit = (more: Partial<Draft>): void => {
    setEdited({ ...draft, ...more });
    setOutcome({});
  };
  const save = (event: Event): void => {
    event.preventDefault();
    put({ setup, checkpoint });
  };
  return (
    <section>
      <h2>Environment: the files that new computers start with</h2>
      <form onSubmit={save}>
        <label>
          New conversations start from
          <select value={source} onChange={({ currentTarget }) => edit({ source: currentTarget.value as Source })}>
            {Object.entries(SOURCES).map(([value, name]) => (
              <option value={value}>{name}</option>
            ))}
          </select>
        </label>
        {source === 'setup' && (
          <label>
            Setup script
            <textarea
              class="script"
              rows={6}
              required
              spellcheck={false}
              value={draft.setup}
              onInput={({ currentTarget }) => edit({ setup: currentTarget.value })}
            />
            <small>
              Bash runs it once for each change, in the workspace, and stops at the first command that fails.
            </small>
          </label>
        )}
        {source === 'checkpoint' && (
          <CheckpointField value={draft.checkpoint} onInput={(name) => edit({ checkpoint: name })} />
        )}
        <Problem error={error} />
        <p>
          <button class="primary" disabled={unchanged}>
            Save environment
          </button>{' '}
          <span class="quiet" role="status">
            {saved && 'Saved. Existing computers keep their files.'}
          </span>
        </p>
      </form>
      {stored.source !== 'image' && <Build key={agent.setup || agent.checkpoint} agentId={agent.id} />}
    </section>
  );
}
