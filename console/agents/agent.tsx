import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { type AdviseSizeResponse, type Agent, AgentKind, type Size } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import { sizeAdvice } from '../../shared/size-advice.js';
import { formatMemory } from '../../shared/units.js';
import { api } from '../api.js';
import { Refused } from '../connection.js';
import { useLive } from '../live.js';
import { Loaded, Problem } from '../parts.js';
import { Credentials } from './credentials.js';
import { Environment } from './environment.js';
import { useSaving } from './forms.js';
import { NetworkForm } from './network.js';
import { Secrets } from './secrets.js';

/** The advice reads a thousand turns. */
const AGAIN_MS = 10_000;

interface Settings {
  agent: Agent;
  sizes: Size[];
  advice: AdviseSizeResponse;
  secretNames: string[];
}

function Form({ agent, sizes, advice, onSaved }: Settings & { onSaved: () => void }): VNode {
  const [changes, setChanges] = useState<Partial<Agent>>({});
  const { saved, error, put, setOutcome } = useSaving(agent.id, onSaved);
  const { size, maxSize, sharedEnvironment, checkpoints, keepFiles } = {
    ...agent,
    size: advice.presentSize,
    ...changes,
  };
  // A change is shown until the agent comes back with it.
  useEffect(() => {
    const unsaved = ([field, value]: [string, unknown]): boolean => agent[field as keyof Agent] !== value;
    setChanges((before) => Object.fromEntries(Object.entries(before).filter(unsaved)));
  }, [agent]);
  const rank = (name: string): number => sizes.findIndex((each) => each.name === name);
  const change = (more: Partial<Agent>): void => {
    setChanges({ ...changes, ...more });
    setOutcome({});
  };
  const save = (event: Event): void => {
    event.preventDefault();
    // Only what was changed here, so that nobody else's change is undone.
    put(changes);
  };
  return (
    <form onSubmit={save}>
      <p class={`notice lines ${advice.killedTurns > 0 ? 'bad' : ''}`}>
        {sizeAdvice(advice, agent.maxSize).join('\n')}
      </p>
      <fieldset class="sizes" disabled={agent.kind === AgentKind.APP}>
        <legend>Size{agent.kind === AgentKind.APP && ': an App always has the largest'}</legend>
        {sizes.map(({ name, memoryBytes }) => (
          <label class="card" key={name}>
            <input
              type="radio"
              name="size"
              value={name}
              aria-label={name}
              checked={name === size}
              onChange={() => change({ size: name, ...(maxSize && rank(maxSize) < rank(name) && { maxSize: '' }) })}
            />
            <strong>{formatMemory(memoryBytes)}</strong>
            <small>{name}</small>
            {name === advice.advisedSize && <span class="badge good">advised</span>}
          </label>
        ))}
      </fieldset>
      <label>
        When it is about to run out of memory
        <select value={maxSize} onChange={({ currentTarget }) => change({ maxSize: currentTarget.value })}>
          <option value="">Do not grow</option>
          {sizes.slice(rank(size) + Number(maxSize !== size)).map(({ name }) => (
            <option value={name}>Grow up to {name}</option>
          ))}
        </select>
      </label>
      <label class="inline">
        <input
          type="checkbox"
          checked={sharedEnvironment}
          onChange={() => change({ sharedEnvironment: !sharedEnvironment })}
        />
        One computer, shared by all its conversations
      </label>
      <label>
        Turns that keep their checkpoints
        <input
          type="number"
          min={0}
          max={LIMITS.checkpointedTurns.most}
          placeholder={String(LIMITS.checkpointedTurns.usual)}
          disabled={sharedEnvironment}
          value={checkpoints ?? ''}
          onInput={({ currentTarget: { value } }) => change({ checkpoints: value ? Number(value) : undefined })}
        />
        <small>
          {sharedEnvironment
            ? 'A shared computer takes none.'
            : 'The latest that wrote something can be undone and forked. With 0, none can.'}
        </small>
      </label>
      <label>
        Keep unused files for
        <input
          placeholder="The default"
          autocomplete="off"
          spellcheck={false}
          value={keepFiles}
          onInput={({ currentTarget: { value } }) => change({ keepFiles: value.trim() })}
        />
        <small>
          Such as 36h, 90d or forever. The default is the coordinator's, usually 7d. A change applies to all its
          computers at once.
        </small>
      </label>
      <Problem error={error} />
      <p>
        <button class="primary" disabled={Object.keys(changes).length === 0}>
          Save
        </button>{' '}
        <span class="quiet" role="status">
          {saved && 'Saved. Each computer takes this at its next turn.'}
        </span>
      </p>
    </form>
  );
}

export function AgentPage({ id: agentId }: { id: string }): VNode {
  const [saves, setSaves] = useState(0);
  const load = async (): Promise<Settings> => {
    const [{ agent }, { sizes }, advice, { names }] = await Promise.all([
      api.agents.getAgent({ agentId }),
      api.agents.listSizes({}),
      api.agents.adviseSize({ agentId }),
      api.agents.listSecrets({ agentId }),
    ]);
    return { agent: agent as Agent, sizes, advice, secretNames: names };
  };
  const live = useLive(load, [saves], AGAIN_MS);
  const deleted = live.error instanceof Refused && live.error.reason === 'AGENT_NOT_FOUND';
  const reload = (): void => setSaves((count) => count + 1);
  return (
    <>
      <h1>{agentId}</h1>
      <Loaded live={deleted ? { error: live.error } : live}>
        {(settings) => (
          <>
            <Form {...settings} onSaved={reload} />
            <Environment agent={settings.agent} onSaved={reload} />
            <NetworkForm agent={settings.agent} onSaved={reload} />
            <Credentials agent={settings.agent} onChange={reload} />
            <Secrets agentId={agentId} names={settings.secretNames} onChange={reload} />
          </>
        )}
      </Loaded>
    </>
  );
}
