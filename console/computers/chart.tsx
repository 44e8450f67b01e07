import type { VNode } from 'preact';
import type { MemoryPoint, PastEvent } from '../../shared/console-protocol.js';
import { formatMemory, MIB } from '../../shared/units.js';
import { Empty } from '../parts.js';

const BOX = { width: 1000, height: 220, left: 64, right: 16, top: 26, bottom: 28 };

function pointOf({ time, data }: PastEvent): MemoryPoint {
  const { memoryBytes = 0, memoryLimitBytes = 0 } = data?.usage ?? {};
  return { timeMs: time?.getTime() ?? 0, usedMib: memoryBytes / MIB, limitMib: memoryLimitBytes / MIB };
}

/** A kill falls between two samples, and outlasts a coordinator's memory of them, so it is drawn from its event. */
export function Chart({ points, events }: { points: MemoryPoint[]; events: PastEvent[] }): VNode {
  const kills = events.filter(({ type }) => type === 'memory.exhausted').map(pointOf);
  const all = [...points, ...kills].sort((a, b) => a.timeMs - b.timeMs);
  const [first, last] = [all[0], all.at(-1)];
  if (!first || !last) return <Empty>It has not run since this coordinator started, so there are no samples.</Empty>;

  const most = Math.max(...all.flatMap(({ usedMib, limitMib }) => [usedMib, limitMib]));
  const [right, floor] = [BOX.width - BOX.right, BOX.height - BOX.bottom];
  const x = (timeMs: number): number =>
    BOX.left + ((timeMs - first.timeMs) / (last.timeMs - first.timeMs || 1)) * (right - BOX.left);
  const y = (mib: number): number => floor - (mib / most) * (floor - BOX.top);
  const used = all.map(({ timeMs, usedMib }) => `${x(timeMs)},${y(usedMib)}`).join(' ');
  const limit = all.map(({ timeMs, limitMib }) => `H${x(timeMs)} V${y(limitMib)}`).join(' ');
  const show = (mib: number): string => formatMemory(mib * MIB);
  const clock = ({ timeMs }: MemoryPoint): string =>
    new Date(timeMs).toLocaleString([], { dateStyle: 'short', timeStyle: 'medium' });
  const label = `Memory: at most ${show(Math.max(...all.map(({ usedMib }) => usedMib)))}, with a limit of ${show(last.limitMib)}. Kills: ${kills.length}.`;
  return (
    <figure class="card chart">
      <svg viewBox={`0 0 ${BOX.width} ${BOX.height}`} role="img" aria-label={label}>
        {[0, most / 2, most].map((mib) => (
          <>
            <path class="grid" d={`M${BOX.left},${y(mib)} H${right}`} />
            <text x={BOX.left - 10} y={y(mib) + 4} text-anchor="end">
              {show(mib)}
            </text>
          </>
        ))}
        <polygon class="area" points={`${BOX.left},${floor} ${used} ${x(last.timeMs)},${floor}`} />
        <polyline class="used" points={used} />
        <path class="limit" d={`M${BOX.left},${y(first.limitMib)} ${limit} H${right}`} />
        {kills.map((kill) => (
          <circle class="kill" cx={x(kill.timeMs)} cy={y(kill.usedMib)} r="6">
            <title>Killed at {clock(kill)}</title>
          </circle>
        ))}
        <text x={BOX.left} y={BOX.height - 8}>
          {clock(first)}
        </text>
        <text x={right} y={BOX.height - 8} text-anchor="end">
          {clock(last)}
        </text>
      </svg>
      <figcaption>
        <span class="used">In use</span> <span class="limit">Limit</span>{' '}
        {kills.length > 0 && <span class="kill">Killed</span>}
      </figcaption>
    </figure>
  );
}
