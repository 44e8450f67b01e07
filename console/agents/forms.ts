// What the forms on an agent's page have in common.
import { useState } from 'preact/hooks';
import type { Agent } from '../../shared/api.js';
import { api } from '../api.js';
import { submitted } from '../controls.js';

interface Outcome {
  saved?: boolean;
  error?: Error;
}

interface Saving extends Outcome {
  /** Changes these fields of the agent, and no others. */
  put: (changes: Partial<Agent>) => void;
  setOutcome: (outcome: Outcome) => void;
}

export function useSaving(id: string, onSaved: () => void): Saving {
  const [outcome, setOutcome] = useState<Outcome>({});
  const put: Saving['put'] = (changes) => {
    api.agents.putAgent({ agent: { ...changes, id }, updateMask: Object.keys(changes), mustExist: true }).then(
      () => {
        setOutcome({ saved: true });
        onSaved();
      },
      (error: Error) => setOutcome({ error }),
    );
  };
  return { ...outcome, put, setOutcome };
}

interface Setting {
  done?: string;
  error?: Error;
  changed: (what: string) => void;
  set: (event: SubmitEvent) => void;
}

/** For a form that sets one value by name, and is then emptied. */
export function useSetting<Fields extends { name: string }>(
  send: (fields: Fields) => Promise<unknown>,
  onChange: () => void,
): Setting {
  const [outcome, setOutcome] = useState<Pick<Setting, 'done' | 'error'>>({});
  const changed = (what: string): void => {
    setOutcome({ done: what });
    onChange();
  };
  const set = (event: SubmitEvent): void => {
    const form = event.currentTarget as HTMLFormElement;
    const fields = submitted(event) as unknown as Fields;
    send(fields).then(
      () => {
        form.reset();
        changed(`${fields.name} is set.`);
      },
      (error: Error) => setOutcome({ error }),
    );
  };
  return { ...outcome, changed, set };
}
