import type { VNode } from 'preact';
import { changeQuery, linkWith, query } from './address.js';
import { submitted } from './controls.js';
import { visible } from './text.js';

/** With `linked`, each leads to the computers that have it. */
export function Labels({ of, linked }: { of: { labels: Record<string, string> }; linked?: boolean }): VNode | null {
  const labels = Object.entries(of.labels).map(([name, value]) => `${name}=${value}`);
  if (labels.length === 0) return null;
  return (
    <ul class="labels" aria-label="Labels">
      {labels.sort().map((label) => (
        <li key={label} title={visible(label)}>
          {linked ? <a href={linkWith({ label }, 'computers')}>{visible(label)}</a> : visible(label)}
        </li>
      ))}
    </ul>
  );
}

/** A name has no "=", but a value may. */
function split(label: string): [name: string, value: string] {
  const [name = '', ...value] = label.split('=');
  return [name, value.join('=')];
}

export const askedLabels = (): Record<string, string> => Object.fromEntries(query().getAll('label').map(split));

/** Keeps `askedLabels` in the address. */
export function LabelFilter(): VNode {
  const asked = query().getAll('label');
  const others = (label: string): string[] => asked.filter((each) => split(each)[0] !== split(label)[0]);
  const add = (event: SubmitEvent): void => {
    const { label = '' } = submitted(event);
    changeQuery('label', ...others(label), label);
    (event.currentTarget as HTMLFormElement).reset();
  };
  return (
    <form class="toolbar" onSubmit={add}>
      <input
        name="label"
        aria-label="Label to filter by"
        placeholder="name=value"
        title="A label's name, = and its value, such as plan=pro."
        pattern="[^=]+=.+"
        required
        autocomplete="off"
        spellcheck={false}
      />
      <button>Filter by label</button>
      <ul class="labels">
        {asked.map((label) => (
          <li key={label}>
            <button
              type="button"
              class="plain"
              aria-label={`Stop filtering by ${visible(label)}`}
              onClick={() => changeQuery('label', ...others(label))}
            >
              {visible(label)} ×
            </button>
          </li>
        ))}
      </ul>
    </form>
  );
}
