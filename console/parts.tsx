// What several pages show alike.
import type { ComponentChildren, VNode } from 'preact';
import { type Actor as Token, Cause } from '../shared/api.js';
import { word } from '../shared/word.js';
import type { Live } from './live.js';
import { visible } from './text.js';

const TONES: Record<string, string> = {
  ...Object.fromEntries(['running', 'ready', 'busy', 'completed', 'working'].map((name) => [name, 'good'])),
  ...Object.fromEntries(
    ['hibernated', 'archived', 'waiting', 'starting', 'building', 'approval pending'].map((name) => [name, 'calm']),
  ),
  ...Object.fromEntries(
    ['unreachable', 'lost', 'revoked', 'silent', 'failed', 'failing', 'erasing'].map((name) => [name, 'bad']),
  ),
};
const TROUBLES = new Set([
  ...[Cause.OUT_OF_MEMORY, Cause.HOST_OUT_OF_MEMORY, Cause.PROGRAM_MEMORY_LIMIT],
  ...[Cause.DISK_FULL, Cause.HOST_DISK_FULL, Cause.PROCESS_LIMIT],
  ...[Cause.CRASHED, Cause.NODE_LOST, Cause.NO_SIGNAL, Cause.TIMED_OUT, Cause.SIGNALED, Cause.FAILED],
  Cause.NETWORK_REFUSED,
]);

export const isTrouble = (cause: Cause | undefined): boolean => cause !== undefined && TROUBLES.has(cause);

export function Badge({ value }: { value: string }): VNode {
  return <span class={`badge ${isTrouble(value as Cause) ? 'bad' : (TONES[word(value)] ?? '')}`}>{word(value)}</span>;
}

export function When({ time }: { time: Date | undefined }): VNode | null {
  if (!time) return null;
  const today = time.toDateString() === new Date().toDateString();
  return (
    <time dateTime={time.toISOString()} title={time.toString()}>
      {time.toLocaleString([], { dateStyle: today ? undefined : 'medium', timeStyle: today ? 'medium' : 'short' })}
    </time>
  );
}

export function Actor({ actor: { tokenId, tokenName } }: { actor: Token }): VNode {
  return (
    <>
      {visible(tokenName)} <span class="quiet">({tokenId})</span>
    </>
  );
}

export function Problem({ error }: { error: Error | undefined }): VNode | null {
  return error ? (
    <p class="notice bad" role="alert">
      {error.message}
    </p>
  ) : null;
}

export function Empty({ children }: { children: ComponentChildren }): VNode {
  return <div class="empty">{children}</div>;
}

export function Loaded<T>({ live, children }: { live: Live<T>; children: (value: T) => ComponentChildren }): VNode {
  return (
    <>
      <Problem error={live.error} />
      {live.value === undefined ? !live.error && <Empty>Loading…</Empty> : children(live.value)}
    </>
  );
}

export function Gauge({ value, max, text }: { value: number; max: number; text: string }): VNode {
  return (
    <>
      {max > 0 && <meter value={value} max={max} high={0.85 * max} aria-label={text} />}
      <small>{text}</small>
    </>
  );
}

/** A row of figures, each under its name. */
export function Figures({ label, of }: { label: string; of: Record<string, ComponentChildren> }): VNode {
  return (
    <dl class="figures" aria-label={label}>
      {Object.entries(of).map(([name, figure]) => (
        <div class="card">
          <dt>{name}</dt>
          <dd>{figure}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Table({ head, children }: { head: string[]; children: ComponentChildren }): VNode {
  return (
    <div class="card scrolls">
      <table>
        <thead>
          <tr>
            {head.map((name) => (
              <th>{name}</th>
            ))}
          </tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}
