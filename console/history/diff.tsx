import type { VNode } from 'preact';
import { useMemo } from 'preact/hooks';
import type { PathChange } from '../../shared/api.js';
import { useLive } from '../live.js';
import { Loaded } from '../parts.js';
import { visible } from '../text.js';
import { compare, type Comparison, type Line } from './compare.js';

const CLASSES: Record<string, string> = { '+': 'added', '-': 'removed' };

function Row({ line: { sign, oldNumber, newNumber, text, remarks } }: { line: Line }): VNode {
  return (
    <tr class={CLASSES[sign]}>
      <td>{oldNumber}</td>
      <td>{newNumber}</td>
      <td>{sign}</td>
      <td>
        {visible(text)}
        {remarks.length > 0 && <small>{remarks.join(', ')}</small>}
      </td>
    </tr>
  );
}

function Hunks({ path, hunks }: { path: string; hunks: Line[][] }): VNode {
  // The page around it is drawn again every few seconds.
  const bodies = useMemo(
    () =>
      hunks.map((lines) => (
        <tbody>
          {lines.map((line) => (
            <Row line={line} />
          ))}
        </tbody>
      )),
    [hunks],
  );
  return (
    <div class="card diff" role="group" tabIndex={0} aria-label={`Diff of ${visible(path)}`}>
      <table>{bodies}</table>
    </div>
  );
}

export function Diff({ turnId, change }: { turnId: string; change: PathChange }): VNode {
  const live = useLive<Comparison>((_, signal) => compare(turnId, change, signal), [], 0);
  return (
    <Loaded live={live}>
      {({ hunks, notes }) => (
        <>
          {hunks.length > 0 && <Hunks path={change.path} hunks={hunks} />}
          {notes.length > 0 && <p class="quiet">{notes.join(' ')}</p>}
        </>
      )}
    </Loaded>
  );
}
